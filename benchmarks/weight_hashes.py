"""Hash the results of short runs, to check that a refactoring leaves learning unchanged.

    python benchmarks/weight_hashes.py --save before.json      # on the old revision
    python benchmarks/weight_hashes.py --compare before.json   # on the new revision

Hashes depend on the processor and the JAX version, so this is a development check and not a test.
It uses only the public interface, and so runs on any revision through PYTHONPATH.
"""

import argparse
import hashlib
import json
import re
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import safetensors.numpy
from gymnasium import spaces

import rollick
from rollick import A2C, DDPG, DQN, FQI, PPO, SAC, TD3, train, train_seeds

CONNECT_FOUR = f"{Path(__file__).resolve().parents[1]}/examples/connect_four.py:ConnectFour"


class AllFeaturesEnv(gym.Env):
    """Random observations with goals, an image and an action mask."""

    action_space = spaces.MultiDiscrete([3, 2])
    observation_space = spaces.Dict(
        achieved_goal=spaces.Box(-9, 9, (2,)),
        desired_goal=spaces.Box(-9, 9, (2,)),
        cue=spaces.Discrete(3),
        screen=spaces.Box(0, 255, (9, 8, 2), np.uint8),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.step_count = np.float32(self.np_random.normal(size=2)), 0
        return self.draw_observation()

    def step(self, action):
        self.step_count += 1
        obs, info = self.draw_observation()
        reward = action[0] + self.compute_reward(obs["achieved_goal"], self.goal, info)
        return obs, float(reward), self.np_random.random() < 0.1, self.step_count == 11, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -abs(achieved_goal - desired_goal).sum(-1)

    def draw_observation(self):
        rng = self.np_random
        obs = {
            "achieved_goal": np.float32(rng.normal(size=2)),
            "desired_goal": self.goal,
            "cue": int(rng.integers(3)),
            "screen": rng.integers(256, size=(9, 8, 2), dtype=np.uint8),
        }
        return obs, {"action_mask": np.int8([*rng.permutation([0, 1, 1]), 1, rng.integers(2)])}


def train_offline() -> rollick.Run:
    rng = np.random.default_rng(0)
    obs, action = rng.normal(size=(500, 4)), rng.integers(2, size=500)
    columns = {"reward": obs[:, 0] * action, "terminated": obs[:, 1] > 1, "action": action}
    with tempfile.TemporaryDirectory() as directory:
        np.savez(path := f"{directory}/log.npz", obs=obs, next_obs=obs[::-1], **columns)
        return train("CartPole-v1", FQI(iterations=10), log=path)


def train_and_resume(env, agent, steps: int) -> rollick.Run:
    with tempfile.TemporaryDirectory() as directory:
        train(env, agent, steps=steps // 2, out=f"{directory}/run")
        return rollick.resume(f"{directory}/run", env, agent=agent, steps=steps)


def train_from_pretrained(agent, option: str, **options) -> rollick.Run:
    pretrained = train("Pendulum-v1", agent, steps=2048)
    return train("Pendulum-v1", agent, steps=2048, seed=1, **{option: pretrained}, **options)


def train_self_play() -> rollick.Run:
    agent = rollick.games.AlphaZero(simulations=4, games=4, width=8, depth=1, trials=2)
    return rollick.games.train(CONNECT_FOUR, agent, steps=320)


CASES: dict[str, Callable] = {
    "host/ppo": partial(train, "CartPole-v1"),
    "host/a2c": partial(train, "Pendulum-v1", A2C(), steps=4000),
    "host/sac": partial(train, "Pendulum-v1", steps=4000),
    "host/sac-discrete": partial(train, "CartPole-v1", SAC(), steps=2500),
    "host/td3": partial(train, "Pendulum-v1", TD3(priorities=0.5), steps=2500),
    "host/ddpg": partial(train, "Pendulum-v1", DDPG(n_steps=4), steps=2500),
    "host/dqn": partial(train, "CartPole-v1", DQN(), steps=4000),
    "host/dqn-rarity": partial(
        train, "MountainCar-v0", DQN(rarity=0.5, keep_best=True, replay_size=1000), steps=2500
    ),
    "host/ppo-bonus": partial(train, "MountainCar-v0", steps=4096),
    "host/fqi": partial(train, "CartPole-v1", FQI(iterations=10), steps=2000),
    "host/ppo-features": partial(train, AllFeaturesEnv, PPO(memory="lstm"), steps=4096),
    "host/dqn-features": partial(train, AllFeaturesEnv, DQN(), steps=600),
    "host/multi-task": partial(train, ["CartPole-v1", "Acrobot-v1"], DQN(), steps=5000),
    "host/one-instance": lambda: train(gym.make("CartPole-v1"), A2C(), steps=6000),
    "host/vector": lambda: train(gym.make_vec("CartPole-v1", 4, "sync"), A2C(), steps=6000),
    "host/subprocess": partial(train, "CartPole-v1", A2C(), steps=4000, processes=2),
    "host/resume": partial(train_and_resume, "CartPole-v1", DQN(), 5000),
    "host/warm-start": partial(train_from_pretrained, TD3(), "warm_start"),
    "host/transfer": partial(train_from_pretrained, A2C(), "transfer", freeze=1000),
    "remote/ppo-features": partial(train, AllFeaturesEnv, A2C(memory=True), steps=3000, workers=2),
    "device/ppo": partial(train, "compiled/CartPole"),
    "device/a2c-fused": partial(train, "compiled/CartPole", A2C(), steps=80_000),
    "device/sac": partial(train, "compiled/Pendulum", steps=2500),
    "device/resume": partial(train_and_resume, "compiled/CartPole", DQN(), 5000),
    "device/ppo-seeds": partial(train_seeds, "compiled/CartPole", A2C(), seeds=4, steps=4000),
    "device/ppo-seeds-target": partial(train_seeds, "compiled/CartPole", seeds=2, target=200),
    "device/dqn-seeds": partial(train_seeds, "compiled/CartPole", DQN(), seeds=4, steps=2500),
    "offline/fqi": train_offline,
    "self-play": train_self_play,
}


def hash_result(result: rollick.Run | rollick.Seeds) -> str:
    """Return a hash of the last and the selected weights, the step count and the history."""
    digest = hashlib.sha256()
    for run in getattr(result, "runs", [result]):
        history = [(row["steps"], row["train_return"]) for row in run.history]
        score = run.score and run.score.returns
        digest.update(json.dumps([run.steps, run.reason, history, score]).encode())
        for policy in run.last, run.policy:
            with tempfile.TemporaryDirectory() as directory:
                policy.save(path := Path(directory, "policy.safetensors"))
                for key, array in sorted(safetensors.numpy.load_file(path).items()):
                    digest.update(key.encode() + array.tobytes())
    return digest.hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--save", type=Path, help="write the hashes to this JSON file")
    parser.add_argument("--compare", type=Path, help="exit with status 1 if a hash differs")
    parser.add_argument("--only", default="", help="run the cases that match this expression")
    arguments = parser.parse_args()
    expected = json.loads(arguments.compare.read_text()) if arguments.compare else {}
    hashes = {}
    for name in filter(re.compile(arguments.only).search, CASES):
        hashes[name] = hash_result(CASES[name]())
        verdict = "DIFFERS" if expected.get(name, hashes[name]) != hashes[name] else ""
        print(f"{name:26}{hashes[name]} {verdict}", flush=True)
    if arguments.save:
        arguments.save.write_text(json.dumps(hashes, indent=2))
    sys.exit(any(expected.get(name, value) != value for name, value in hashes.items()))


if __name__ == "__main__":
    main()
