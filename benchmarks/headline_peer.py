"""A peer's side of the headline benchmark: train to a target and save, or score a saved model.

Training is the program that a user of SB3 or SBX writes: tuned settings, and an `EvalCallback`
that stops at the target.
"""

import argparse
import json
from pathlib import Path

from environments import create_env
from peers import create_model, get_algorithm_class
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from tasks import SCORING_EPISODE_COUNT, SCORING_SEED, TASKS

EVALUATION_EPISODE_COUNT = 10


def create_parallel_envs(env_id: str, env_count: int, seed: int) -> VecEnv:
    return make_vec_env(lambda: create_env(env_id), env_count, seed)


def train_to_target(library: str, algorithm: str, env_id: str, seed: int, directory: Path) -> dict:
    task = TASKS[env_id]
    model, total_steps = create_model(library, algorithm, env_id, seed)
    normalizer = model.get_vec_normalize_env()
    env = create_parallel_envs(env_id, EVALUATION_EPISODE_COUNT, 1000 + 100 * seed)
    callback = EvalCallback(
        VecNormalize(env, training=False, norm_reward=False) if normalizer else env,
        callback_on_new_best=StopTrainingOnRewardThreshold(task.target),
        n_eval_episodes=EVALUATION_EPISODE_COUNT,
        eval_freq=task.peer_evaluation_interval // model.n_envs,
        verbose=0,
    )
    model.learn(total_steps, callback=callback)
    model.save(directory / "model.zip")
    if normalizer:
        normalizer.save(directory / "normalizer.pkl")
    return {"steps": model.num_timesteps, "stopped": bool(callback.best_mean_reward >= task.target)}


def score_model(library: str, algorithm: str, env_id: str, _seed: int, directory: Path) -> dict:
    model = get_algorithm_class(library, algorithm).load(directory / "model.zip")
    env = create_parallel_envs(env_id, SCORING_EPISODE_COUNT, SCORING_SEED)
    if (path := directory / "normalizer.pkl").exists():
        env = VecNormalize.load(path, env)
        env.training = False
    returns, _ = evaluate_policy(model, env, SCORING_EPISODE_COUNT, return_episode_rewards=True)
    return {"returns": list(map(float, returns))}


def main() -> None:
    commands = {"train": train_to_target, "score": score_model}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    for name, parse in dict(library=str, algorithm=str, env_id=str, seed=int, out=Path).items():
        parser.add_argument(name, type=parse)
    command, *arguments = vars(parser.parse_args()).values()
    print(json.dumps(commands[command](*arguments)))


if __name__ == "__main__":
    main()
