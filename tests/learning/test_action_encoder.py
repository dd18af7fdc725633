"""A policy with a `scorer` generalizes to grids and graphs of other sizes."""

import onnxruntime
import pytest
from support.action_encoder_envs import AdjacentCellEnv, LinkedActionEnv
from support.helpers import mark_extra

import rollick


@pytest.mark.parametrize(
    ("agent", "small_env", "large_env"),
    [
        (
            rollick.DQN(scorer="grid", gamma=0, epsilon=0.3),
            AdjacentCellEnv,
            AdjacentCellEnv((9, 7)),
        ),
        mark_extra(
            rollick.DQN(scorer="graph", gamma=0, epsilon=0.3), LinkedActionEnv, LinkedActionEnv(4)
        ),
        mark_extra(rollick.PPO(scorer="graph"), LinkedActionEnv, LinkedActionEnv(3)),
    ],
)
@pytest.mark.extra
def test_resized_policy_generalizes_after_save_and_export(agent, small_env, large_env):
    run = rollick.train(small_env, agent, steps=20_000, target=0.99)
    run.policy.resized(large_env.observation_space, large_env.action_space).save(
        "resized.safetensors"
    )
    policy = rollick.load("resized.safetensors")
    assert rollick.evaluate(policy, large_env, 30).mean > 0.9
    session = onnxruntime.InferenceSession(rollick.export(policy, "p.onnx").SerializeToString())
    obs = large_env.reset(seed=1)[0]
    leaves = [obs["links"], obs["options"]] if isinstance(obs, dict) else [obs]
    inputs = {
        info.name: leaf[None] for info, leaf in zip(session.get_inputs(), leaves, strict=True)
    }
    assert session.run(None, inputs)[0] == policy.act(obs)
    if isinstance(agent, rollick.DQN):
        values = policy.action_values(obs)
        assert values.argmax() == policy.act(obs)
        assert values.max() == pytest.approx(policy.value(obs))
