"""MushroomRL's DQN on one task, with the settings of carloderamo/shared (`dqn/run_gym.py`).

Prints the discounted return at the end. The paper's intermediate evaluations are omitted.
"""

import sys

import gymnasium as gym
import numpy as np
import torch
from mushroom_rl.algorithms.value import DQN
from mushroom_rl.approximators.parametric import TorchApproximator
from mushroom_rl.core import Core, Environment, MDPInfo
from mushroom_rl.environments import CarOnHill, CartPole
from mushroom_rl.policy import EpsGreedy
from mushroom_rl.utils import spaces
from mushroom_rl.utils.dataset import compute_J
from mushroom_rl.utils.parameters import LinearParameter, Parameter
from torch import nn

STEPS, WARMUP_STEPS, TEST_STEPS, WIDTH = 50_000, 100, 2000, 80


class GymnasiumAdapter(Environment):
    """Replaces MushroomRL's adapter, which requires the unmaintained Gym."""

    def __init__(self, env_id: str, horizon: int):
        self.env = gym.make(env_id).unwrapped
        observation_space = spaces.Box(
            self.env.observation_space.low, self.env.observation_space.high
        )
        super().__init__(
            MDPInfo(observation_space, spaces.Discrete(self.env.action_space.n), 0.99, horizon)
        )

    def reset(self, state=None):
        return self.env.reset(seed=int(np.random.randint(2**31)))[0]

    def step(self, action):
        obs, reward, terminated, _, info = self.env.step(int(action[0]))
        return obs, reward, terminated, info


ENV_FACTORIES = {
    "Cart-pole": lambda: GymnasiumAdapter("CartPole-v1", 500),
    "Acrobot": lambda: GymnasiumAdapter("Acrobot-v1", 1000),
    "Mountain car": lambda: GymnasiumAdapter("MountainCar-v0", 1000),
    "Car on the hill": CarOnHill,
    "Inverted pendulum": CartPole,
}


class QNetwork(nn.Module):
    def __init__(self, input_shape, output_shape, **_):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(input_shape[0], WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(),
            nn.Linear(WIDTH, WIDTH), nn.Sigmoid(), nn.Linear(WIDTH, output_shape[0]),
        )  # fmt: skip
        for layer, gain in zip(self.layers[::2], (2**0.5, 2**0.5, 2**0.5, 1), strict=True):
            nn.init.xavier_uniform_(layer.weight, gain)

    def forward(self, state, action=None):
        q_values = self.layers(state.float())
        return q_values if action is None else q_values.gather(1, action.long()).squeeze(1)


def main(task: str, seed: str) -> None:
    np.random.seed(int(seed))
    torch.manual_seed(int(seed))
    torch.set_num_threads(1)  # more threads are slower on a network this small
    env, policy = ENV_FACTORIES[task](), EpsGreedy(Parameter(1))
    approximator_options = dict(
        network=QNetwork, loss=nn.functional.smooth_l1_loss, n_actions=env.info.action_space.n,
        optimizer={"class": torch.optim.Adam, "params": {"lr": 1e-3}},
        input_shape=env.info.observation_space.shape, output_shape=env.info.action_space.size,
    )  # fmt: skip
    agent = DQN(
        env.info, policy, TorchApproximator, approximator_options, 100, 100, None, WARMUP_STEPS
    )
    core = Core(agent, env)
    core.learn(n_steps=WARMUP_STEPS, n_steps_per_fit=WARMUP_STEPS, quiet=True)
    policy.set_epsilon(LinearParameter(1, 0.01, 5000))
    core.learn(n_steps=STEPS, n_steps_per_fit=1, quiet=True)
    policy.set_epsilon(Parameter(0))
    print(np.mean(compute_J(core.evaluate(n_steps=TEST_STEPS, quiet=True), env.info.gamma)))


if __name__ == "__main__":
    main(*sys.argv[1:])
