"""`to_gymnasium` exposes a JAX environment through the Gymnasium interface."""

import pytest
from support.compiled_envs import Match

import rollick
from rollick import compiled

BUILT_IN_ENVS = [
    compiled.CartPole(),
    compiled.Acrobot(),
    compiled.MountainCar(),
    compiled.Pendulum(),
    compiled.CarOnHill(),
]


def test_adapter_and_compiled_evaluation_run_identical_episodes(cartpole_run):
    untrained_policy = rollick.train("CartPole-v1", steps=1).last
    env = compiled.CartPole(episode_limit=70)
    for policy in untrained_policy, cartpole_run.policy:
        for options in {}, dict(gamma=0.9, max_steps=66):
            adapter_score = rollick.evaluate(policy, compiled.to_gymnasium(env), 20, **options)
            compiled_score = rollick.evaluate(policy, env, 20, **options)
            assert compiled_score.lengths == adapter_score.lengths
            assert compiled_score.capped == adapter_score.capped
            assert compiled_score.returns == pytest.approx(adapter_score.returns)
    # The last score is the trained policy's, with every episode truncated at max_steps.
    assert compiled_score.capped == 20
    assert compiled_score.mean == pytest.approx((1 - 0.9**66) / 0.1)


@pytest.mark.parametrize("env", [*BUILT_IN_ENVS, Match(3)], ids=repr)
def test_compiled_env_passes_check_and_renders(env):
    finding_kinds = {finding.kind for finding in rollick.check(env, steps=300).findings}
    assert finding_kinds <= {"constant reward"}
    adapter = compiled.to_gymnasium(env, "rgb_array")
    obs, _ = adapter.reset(seed=0)
    assert obs in env.observation_space
    assert isinstance(env, Match) or adapter.render().std() > 0
