"""SB3 and SBX with the tuned settings of DLR-RM/rl-baselines3-zoo (`hyperparams/`)."""

import importlib
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from environments import create_env
from evaluator import ActionFunction, TrialEvaluator
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize


def create_linear_schedule(initial_value: float) -> LinearSchedule:
    return LinearSchedule(initial_value, 0.0, 1.0)


LANDER_PPO = dict(
    env_count=16, total_steps=1_000_000, n_steps=1024, batch_size=64, n_epochs=4, gamma=0.999,
    gae_lambda=0.98, ent_coef=0.01,
)  # fmt: skip
MUJOCO_SAC = dict(total_steps=1_000_000, learning_starts=10_000)
WIDE_NETWORK = dict(net_arch=[256, 256])
LANDER_DQN = dict(
    total_steps=100_000, learning_rate=6.3e-4, batch_size=128, buffer_size=50_000,
    learning_starts=0, target_update_interval=250, train_freq=4, gradient_steps=4,
    exploration_fraction=0.12, exploration_final_eps=0.1, policy_kwargs=WIDE_NETWORK,
)  # fmt: skip
RECURRENT = dict(
    policy="MlpLstmPolicy", env_count=8, total_steps=100_000, normalize=True, n_steps=32,
    batch_size=256, n_epochs=20, gamma=0.98, gae_lambda=0.8,
    learning_rate=create_linear_schedule(1e-3), clip_range=create_linear_schedule(0.2),
    policy_kwargs=dict(
        ortho_init=False, activation_fn=torch.nn.ReLU, lstm_hidden_size=64,
        net_arch=dict(pi=[64], vf=[64]),
    ),
)  # fmt: skip
POPGYM = RECURRENT | dict(total_steps=1_000_000, normalize=False)
HINDSIGHT = dict(policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer)
MODULE_BY_LIBRARY = {"sb3": "stable_baselines3", "sbx": "sbx", "sb3-contrib": "sb3_contrib"}
SETTINGS: dict[tuple[str, str], dict[str, Any]] = {
    ("CartPole-v1", "ppo"): dict(
        env_count=8, total_steps=100_000, n_steps=32, batch_size=256, n_epochs=20, gamma=0.98,
        gae_lambda=0.8, learning_rate=create_linear_schedule(1e-3),
        clip_range=create_linear_schedule(0.2),
    ),
    ("Acrobot-v1", "ppo"): dict(
        env_count=16, total_steps=1_000_000, normalize=True, n_steps=256, n_epochs=4,
        gae_lambda=0.94
    ),
    ("LunarLander-v3", "ppo"): LANDER_PPO,
    ("LunarLanderContinuous-v3", "ppo"): LANDER_PPO,
    ("Pendulum-v1", "sac"): dict(total_steps=20_000, learning_rate=1e-3),
    ("LunarLanderContinuous-v3", "sac"): dict(
        total_steps=500_000, learning_rate=create_linear_schedule(7.3e-4), tau=0.01,
        learning_starts=10_000, policy_kwargs=dict(net_arch=[400, 300]),
    ),
    ("Hopper-v5", "sac"): MUJOCO_SAC,
    ("HalfCheetah-v5", "sac"): MUJOCO_SAC,
    ("Ant-v5", "sac"): MUJOCO_SAC,
    ("Swimmer-v5", "sac"): MUJOCO_SAC | dict(gamma=0.999),
    ("Walker2d-v5", "sac"): MUJOCO_SAC,
    ("InvertedDoublePendulum-v5", "sac"): MUJOCO_SAC,
    ("Reacher-v5", "sac"): MUJOCO_SAC,
    # Without the Zoo's gSDE, which SBX lacks.
    ("BipedalWalker-v3", "sac"): dict(
        total_steps=500_000, learning_rate=7.3e-4, buffer_size=300_000, gamma=0.98, tau=0.02,
        train_freq=64, gradient_steps=64, learning_starts=10_000,
        policy_kwargs=dict(net_arch=[400, 300]),
    ),
    ("CartPole-v1", "dqn"): dict(
        total_steps=50_000, learning_rate=2.3e-3, batch_size=64, buffer_size=100_000,
        learning_starts=1000, target_update_interval=10, train_freq=256, gradient_steps=128,
        exploration_fraction=0.16, exploration_final_eps=0.04, policy_kwargs=WIDE_NETWORK,
    ),
    ("Acrobot-v1", "dqn"): LANDER_DQN,
    ("LunarLander-v3", "dqn"): LANDER_DQN,
    ("MountainCar-v0", "dqn"): dict(
        total_steps=120_000, learning_rate=4e-3, batch_size=128, buffer_size=10_000,
        learning_starts=1000, gamma=0.98, target_update_interval=600, train_freq=16,
        gradient_steps=8, exploration_fraction=0.2, exploration_final_eps=0.07,
        policy_kwargs=WIDE_NETWORK,
    ),
    ("Pendulum-v1", "td3"): dict(
        total_steps=20_000, gamma=0.98, buffer_size=200_000, learning_starts=10_000,
        learning_rate=1e-3, action_noise=NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
        policy_kwargs=dict(net_arch=[400, 300]),
    ),
    ("CartPoleNoVel-v1", "RecurrentPPO"): RECURRENT,
    # The Zoo has no settings for these three. They use those of the most similar task.
    ("popgym-RepeatPreviousEasy-v0", "RecurrentPPO"): POPGYM,
    ("popgym-RepeatFirstEasy-v0", "RecurrentPPO"): POPGYM,
    ("Taxi-v4", "MaskablePPO"): dict(
        env_count=8, total_steps=1_000_000, n_steps=128, batch_size=256, n_epochs=10,
        learning_rate=1e-3, ent_coef=0.01,
    ),
    ("FetchReach-v4", "sac"): dict(
        total_steps=20_000, gamma=0.95, learning_rate=1e-3, learning_starts=1000, normalize=True,
        policy_kwargs=dict(net_arch=[64, 64]), **HINDSIGHT,
    ),
    ("parking-v0", "TQC"): dict(
        total_steps=100_000, batch_size=512, gamma=0.98, learning_rate=1.5e-3, learning_starts=500,
        policy_kwargs=dict(net_arch=[512, 512, 512], n_critics=2),
        **HINDSIGHT | dict(replay_buffer_kwargs=dict(goal_selection_strategy="episode")),
    ),
}  # fmt: skip


class EvaluationCallback(BaseCallback):
    """Evaluates the policy when an evaluation is due and the weights have changed."""

    def __init__(self, evaluator: TrialEvaluator):
        super().__init__()
        self.evaluator = evaluator
        self.evaluated_update_count = 0

    def _on_step(self) -> bool:
        if (
            self.model._n_updates > self.evaluated_update_count
            and self.evaluator.is_evaluation_due()
        ):
            self.evaluated_update_count = self.model._n_updates
            self.evaluator.evaluate_policy(self.create_action_function, self.num_timesteps)
        return True

    def _on_training_end(self) -> None:
        self.evaluator.evaluate_policy(self.create_action_function, self.num_timesteps)

    def create_action_function(self) -> ActionFunction:
        recurrent_state = None

        def select_actions(obs, masks):
            nonlocal recurrent_state
            if normalizer := self.model.get_vec_normalize_env():
                obs = normalizer.normalize_obs(obs)
            mask_options = {} if masks is None else {"action_masks": masks}
            actions, recurrent_state = self.model.predict(
                obs, recurrent_state, deterministic=True, **mask_options
            )
            return actions

        return select_actions


class TaxiMaskWrapper(gym.Wrapper):
    """Exposes Taxi's action mask through the method that MaskablePPO calls."""

    def action_masks(self):
        return self.unwrapped.action_mask(self.unwrapped.s)


def get_algorithm_class(library: str, algorithm: str) -> Any:
    module = importlib.import_module(MODULE_BY_LIBRARY[library])
    return getattr(module, algorithm.upper() if algorithm.islower() else algorithm)


def create_model(library: str, algorithm: str, env_id: str, seed: int) -> tuple[Any, int]:
    """Return a model with the entry of `SETTINGS`, and its step budget."""
    settings = dict(SETTINGS[env_id, algorithm])
    total_steps, policy = settings.pop("total_steps"), settings.pop("policy", "MlpPolicy")
    wrapper = TaxiMaskWrapper if algorithm == "MaskablePPO" else None
    # Given an id, make_vec_env turns rendering on, which slows LunarLander several times over.
    env = make_vec_env(
        lambda: create_env(env_id), settings.pop("env_count", 1), seed, wrapper_class=wrapper
    )
    if settings.pop("normalize", False):
        env = VecNormalize(env)
    return get_algorithm_class(library, algorithm)(policy, env, seed=seed, **settings), total_steps


def train_agent(
    library: str, algorithm: str, env_id: str, seed: int, evaluator: TrialEvaluator
) -> None:
    """Train until `evaluator` or the step budget ends the trial."""
    model, total_steps = create_model(library, algorithm, env_id, seed)
    model.learn(total_steps, callback=EvaluationCallback(evaluator))
