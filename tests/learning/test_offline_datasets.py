"""FQI on offline datasets, with and without an environment."""

import gzip
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from support.helpers import run_command

import rollick


@pytest.mark.extra
def test_train_command_fits_exact_values_without_environment():
    """In state 5, action 0 terminates with reward 1, and action 1 leads to 4. 2 is masked."""
    rows = ["5,0,1,5,1", "5,1,0,6,0", "6,0,4,6,1", "6,1,-3,6,1"]
    masks = ",".join(f"{prefix}mask_{i}" for prefix in ("", "next_") for i in range(3))
    header = f"state,action,reward,next_state,done,{masks}"
    lines = [header, *(f"{row},1,1,0,1,1,0" for row in rows)]
    Path("log.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    result = json.loads(run_command("train", "log.csv.gz", "--set", "gamma=0.5", "--json").stdout)
    assert (result["agent"], result["reason"], result["score"]) == ("fqi", "fitted", None)
    policy = rollick.load(result["out"])
    assert policy.act([5, 6], [1, 1, 0]).tolist() == [1, 0]
    assert policy.value([5, 6], [1, 1, 0]) == pytest.approx([2, 4], abs=0.05)
    assert rollick.write_report(result["out"], "page.html")
    with pytest.raises(rollick.Error, match="fitted to a log"):
        rollick.resume(result["out"])
    with pytest.raises(rollick.Error, match="DQN cannot learn from the log"):
        rollick.train("log.csv.gz", rollick.DQN())


@pytest.mark.extra
def test_fqi_outperforms_random_behavior_policy_on_cartpole():
    env, rng, rows = gym.make("CartPole-v1"), np.random.default_rng(0), []
    obs, _ = env.reset(seed=0)
    for action in rng.integers(2, size=10_000):
        next_obs, reward, terminated, *_ = env.step(action)
        rows.append((obs, action, reward, next_obs, terminated))
        obs = env.reset()[0] if terminated else next_obs
    names = "observations", "actions", "rewards", "next_observations", "terminals"
    np.savez("log.npz", **dict(zip(names, zip(*rows, strict=True), strict=True)))
    run = rollick.train("CartPole-v1", log="log.npz")
    assert run.steps == 10_000
    assert run.score.mean > 150  # the behavior policy scores about 22
    with pytest.raises(rollick.Error, match="have 4 numbers, the environment's 6"):
        rollick.train("Acrobot-v1", log="log.npz")
