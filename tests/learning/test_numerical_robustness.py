"""Learning with extreme scales, degenerate inputs and non-finite values."""

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support.envs import UNIT_BOX, ZERO, BanditEnv, ContinuousControlEnv, CounterEnv, FailingEnv
from support.helpers import are_trees_equal, are_weights_equal

import rollick


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_policy_is_optimal_at_any_reward_scale(train_agent, scale):
    def compute_reward(obs, action):
        return -scale * (action[0] - obs[0] / 2) ** 2

    run = train_agent(
        lambda: BanditEnv(UNIT_BOX, compute_reward, UNIT_BOX, lambda rng: rng.uniform(-1, 1, 1))
    )
    assert run.policy.act([[-0.8], [0], [0.8]])[:, 0] == pytest.approx([-0.4, 0, 0.4], abs=0.12)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
@pytest.mark.parametrize(
    ("env_id", "target", "steps"), [("CartPole-v1", 475, 60_000), ("Pendulum-v1", -200, 25_000)]
)
def test_classic_control_reaches_target_at_any_reward_scale(env_id, target, steps, scale):
    def create_env():
        return gym.wrappers.TransformReward(gym.make(env_id), lambda reward: scale * reward)

    assert rollick.train(create_env, target=target * scale, steps=steps).reason == "target"


@pytest.mark.extra
def test_normalization_handles_offset_and_late_changing_features(train_agent, tmp_path):
    resets, policies = [], []

    def draw_obs(rng):
        resets.append(None)
        return np.float32([1000 + rng.choice([-1, 1]), 1e4 if len(resets) > 11_000 else 3])

    def create_env():
        space = Box(-np.inf, np.inf, (2,), np.float32)
        return BanditEnv(
            Discrete(2), lambda obs, action: action == (obs[0] > 1000), space, draw_obs
        )

    run = train_agent(
        create_env, effort=3, on_progress=lambda progress: policies.append(progress.policy)
    )
    obs = [[999, 1e4], [1001, 1e4]]
    assert run.last.act(obs).tolist() == [0, 1]

    early = policies[2].data  # the second feature has been constant so far
    features = early.model.normalize_observations(0, early.weights.obs_scaling[0], np.float32(obs))
    assert abs(features.continuous).max() <= 8

    weights_before = jax.tree.map(np.array, run.last.data.weights)
    run.last.act([1e9, -1e9])
    assert are_trees_equal(weights_before, run.last.data.weights)
    run.last.save(tmp_path / "policy")
    assert np.array_equal(rollick.load(tmp_path / "policy").value(obs), run.last.value(obs))


def test_agent_finds_best_arm_with_constant_observation(train_agent):
    arm_rewards = [0.2, 0.5, 1, 0.7]
    run = train_agent(lambda: BanditEnv(Discrete(4), lambda obs, action: arm_rewards[action]))
    assert run.policy.act(ZERO) == 2


@pytest.mark.extra
def test_agent_learns_with_minibatch_size_one(agent_class):
    is_off_policy = agent_class is rollick.SAC
    settings = dict(batch_size=1) if is_off_policy else dict(rollout_steps=1, minibatches=1)
    env = BanditEnv(Discrete(4), lambda obs, action: action == 2)
    run = rollick.train(env, agent_class(**settings), steps=1500)
    assert np.isfinite(run.last.value(ZERO))
    assert run.policy.act(ZERO) == 2


@pytest.mark.parametrize(
    ("corrupt_step", "message"),
    [
        (lambda obs, *rest: (obs * [1, np.nan], *rest), r"observation\[1\] is NaN at step 137\."),
        (lambda obs, _, *rest: (obs, np.inf, *rest), r"reward is inf at step 137\."),
    ],
)
def test_non_finite_value_stops_run_at_that_step(agent_class, corrupt_step, message):
    env = FailingEnv(137, corrupt_step)
    with pytest.raises(rollick.Error, match=message) as caught:
        rollick.train(env, agent_class(), steps=5000, out="run")
    assert env.steps == caught.value.run.steps == 137
    assert np.isfinite(rollick.load("run").value([1, 1]))


def test_late_non_finite_value_keeps_best_policy(agent_class):
    def create_env():
        return FailingEnv(900, lambda obs, _, *rest: (obs, np.nan, *rest))

    with pytest.raises(rollick.Error, match=r"NaN at step 7193 \(step 900 of \w+ 0\)") as caught:
        rollick.train(create_env, agent_class(), steps=50_000, envs=8, out="run")
    assert are_weights_equal(rollick.load("run"), caught.value.run.policy)
    assert rollick.load("run").act([500, 1]) == 1


def test_diverged_weights_are_not_saved():
    class DivergingPPO(rollick.PPO):
        def learn(self, model, state, rollouts):
            state, metrics = super().learn(model, state, rollouts)
            factor = np.nan if state.iteration_count > 1 else 1
            weights = jax.tree.map(lambda weight: weight * factor, state.weights)
            return state._replace(weights=weights), metrics

    with pytest.raises(rollick.Error, match="diverged"):
        rollick.train(CounterEnv, DivergingPPO(), steps=5000, out="run")
    assert np.isfinite(rollick.load("run").value([1, 1]))


@pytest.mark.extra
def test_ppo_stays_at_optimum_with_small_std():
    def compute_max_action_error(seed):
        actions = []
        rollick.train(
            lambda: gym.wrappers.TimeLimit(ContinuousControlEnv(), 1000),
            rollick.PPO(gamma=0),
            steps=50_000,
            seed=seed,
            on_progress=lambda progress: actions.append(progress.policy.act([0])[0]),
        )
        return abs(np.array(actions[10:]) - 0.7).max()

    assert np.median([compute_max_action_error(seed) for seed in range(3)]) < 0.15
