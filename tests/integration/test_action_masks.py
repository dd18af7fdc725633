"""Action masks are detected, aligned with their observations, and obeyed when acting."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from starlette.testclient import TestClient
from support.envs import UNIT_BOX, ZERO, AllFeaturesEnv, CounterEnv

import rollick


class CyclicMaskEnv(CounterEnv):
    """The only action allowed is the step index modulo 3. After termination, none is allowed."""

    action_space = Discrete(3)

    def __init__(self, mask_source):
        super().__init__()
        self.mask_source = mask_source
        if mask_source == "method":
            self.action_masks = self.compute_mask
        if mask_source == "observation":
            subspaces = dict(x=self.observation_space, action_mask=gym.spaces.Box(0, 1, (3,)))
            self.observation_space = gym.spaces.Dict(subspaces)

    def compute_mask(self):
        is_terminated = self.t == 3 + int(self.tag) % 5 and int(self.tag) % 2
        return [action == self.t % 3 and not is_terminated for action in range(3)]

    def step(self, action):
        assert action == self.t % 3
        return super().step(action)

    def observe(self):
        self.info.update({"action_mask": self.compute_mask()} if self.mask_source == "info" else {})
        obs = super().observe()
        return (
            dict(x=obs, action_mask=np.float32(self.compute_mask()))
            if self.mask_source == "observation"
            else obs
        )


ENV_ARGUMENT_FACTORIES = {
    "serial": lambda create_env: dict(env=create_env),
    "subprocess": lambda create_env: dict(env=create_env, processes=2),
    "next step": lambda create_env: dict(env=SyncVectorEnv([create_env] * 4)),
    "wrapped next step": lambda create_env: dict(
        env=VectorWrapper(SyncVectorEnv([create_env] * 4))
    ),
    "same step": lambda create_env: dict(
        env=SyncVectorEnv([create_env] * 4, autoreset_mode=AutoresetMode.SAME_STEP)
    ),
    "async": lambda create_env: dict(env=lambda: AsyncVectorEnv([create_env] * 2, context="spawn")),
}


@pytest.mark.parametrize("mask_source", ["info", "method", "observation"])
@pytest.mark.parametrize("env_form", ENV_ARGUMENT_FACTORIES)
def test_rollout_masks_match_observations_for_every_source_and_env_form(mask_source, env_form):
    recorded_rollouts = []

    class RecordingA2C(rollick.A2C):
        def learn(self, model, state, rollouts):
            recorded_rollouts.extend(rollouts if rollouts[0].obs.any() else ())
            return state, {}

    rollick.train(
        **ENV_ARGUMENT_FACTORIES[env_form](functools.partial(CyclicMaskEnv, mask_source)),
        agent=RecordingA2C(),
        steps=300,
    )
    for rollout in recorded_rollouts:
        expected_mask, expected_next_mask = (
            obs[..., -1:] % 3 == np.arange(3) for obs in (rollout.obs, rollout.next_obs)
        )
        assert np.array_equal(rollout.mask[:, :, 0], expected_mask)
        has_no_next_mask = rollout.terminated | (
            rollout.truncated & ((mask_source, env_form) == ("method", "same step"))
        )
        assert np.array_equal(
            rollout.next_mask[~has_no_next_mask][:, 0], expected_next_mask[~has_no_next_mask]
        )
        assert rollout.next_mask.any(-1).all()
    assert len(recorded_rollouts) == 2


class SparseMaskEnv(gym.Env):
    """The mask allows 1 to 3 of 1,400 actions, and none at step `empty_mask_step`."""

    observation_space, action_space = UNIT_BOX, Discrete(1400)

    def __init__(self, empty_mask_step):
        self.empty_mask_step, self.steps = empty_mask_step, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return ZERO, self.draw_mask_info()

    def step(self, action):
        assert self.mask[action]
        self.steps += 1
        return ZERO, action % 2, self.steps % 7 == 0, False, self.draw_mask_info()

    def draw_mask_info(self):
        self.mask = np.zeros(1400, np.int8)
        self.mask[self.np_random.integers(1400, size=self.np_random.integers(1, 4))] = 1
        return {"action_mask": self.mask * (self.steps != self.empty_mask_step)}


@pytest.mark.parametrize(
    "agent",
    [
        rollick.PPO(rollout_steps=128),
        rollick.DQN(batch_size=8),
        rollick.SAC(batch_size=8, warmup_steps=0),
    ],
    ids=lambda agent: type(agent).__name__,
)
def test_sparse_mask_trains_and_empty_mask_raises_error(agent):
    run = rollick.train(SparseMaskEnv(None), agent, steps=600)
    assert np.isfinite([run.history[-1][name] for name in ("value_loss", "eval_return")]).all()
    with pytest.raises(rollick.Error, match="leaves no legal action after step 137"):
        rollick.train(SparseMaskEnv(137), agent, steps=600)


def test_policy_trained_with_masks_requires_mask_everywhere():
    rollick.train("Taxi-v4", rollick.A2C(), steps=10, out="run")
    policy = rollick.load("run")
    for act in (
        policy.act,
        lambda obs: policy.act_on_each([obs]),
        rollick.ensemble([policy] * 2).act,
    ):
        with pytest.raises(rollick.Error, match="trained with action masks"):
            act(7)
    client = TestClient(
        rollick.service(policy, "x" * 8), headers={"Authorization": "Bearer xxxxxxxx"}
    )
    response = client.post("/act", json={"observation": 7})
    assert response.json()["detail"][0]["loc"] == ["body", "mask"]

    class DropResetInfo(gym.Wrapper):
        def reset(self, **arguments):
            return self.env.reset(**arguments)[0], {}

    for run_with_env in rollick.evaluate, lambda _, env: rollick.resume("run", env, steps=20):
        with pytest.raises(rollick.Error, match="masks"):
            run_with_env(policy, lambda: DropResetInfo(gym.create_env("Taxi-v4")))


def test_mask_of_any_shape_is_accepted():
    env = CyclicMaskEnv("method")
    env.action_masks = lambda: np.reshape(env.compute_mask(), (3, 1))
    assert rollick.train(env, steps=10).steps == 10


def test_mask_of_wrong_size_raises_error():
    env = CyclicMaskEnv("method")
    env.action_masks = lambda: [True, False]
    with pytest.raises(rollick.Error, match=r"shape \(3,\).*has shape \(2,\)"):
        rollick.train(env, steps=10)


def test_check_selects_only_legal_actions():
    assert not rollick.check(AllFeaturesEnv(masks="method"), steps=300).findings
