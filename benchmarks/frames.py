"""Training steps per second on Pong, for rollick and for SB3 with the RL Zoo's settings."""

import json
import subprocess
import sys
import time

from launch import append_result, delete_results, get_python_path

ENV_ID = "ALE/Pong-v5"
FIRST_TIMED_STEP, LAST_TIMED_STEP = 2048, 12_288  # excludes start-up
REPEAT_COUNT = 3


class MeasurementFinished(Exception):
    """Stops training at `LAST_TIMED_STEP`."""


def measure_throughput(library: str, algorithm: str) -> float:
    """Return environment steps per second."""
    time_by_step = {}

    def record_steps(steps: int) -> None:
        time_by_step[steps] = time.monotonic()
        if steps == LAST_TIMED_STEP:
            raise MeasurementFinished

    try:
        (train_rollick if library == "rollick" else train_sb3)(algorithm, record_steps)
    except MeasurementFinished:
        seconds = time_by_step[LAST_TIMED_STEP] - time_by_step[FIRST_TIMED_STEP]
        return (LAST_TIMED_STEP - FIRST_TIMED_STEP) / seconds
    raise RuntimeError(f"{library} {algorithm} stopped before step {LAST_TIMED_STEP}.")


def train_rollick(algorithm: str, record_steps) -> None:
    import rollick

    agent = getattr(rollick, algorithm)()
    rollick.train(
        ENV_ID, agent, steps=10**9, on_progress=lambda progress: record_steps(progress.steps)
    )


def train_sb3(algorithm: str, record_steps) -> None:
    import ale_py  # noqa: F401
    import stable_baselines3 as sb3
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
    from stable_baselines3.common.vec_env import VecFrameStack

    env_count, settings = {
        "PPO": (8, dict(n_steps=128, n_epochs=4, batch_size=256, learning_rate=2.5e-4)),
        "A2C": (16, dict(vf_coef=0.25, policy_kwargs=dict(optimizer_class=RMSpropTFLike))),
    }[algorithm]
    # The wrapper skips frames itself.
    env = VecFrameStack(make_atari_env(ENV_ID, env_count, 0, env_kwargs=dict(frameskip=1)), 4)
    model = getattr(sb3, algorithm)("CnnPolicy", env, ent_coef=0.01, **settings)
    model.learn(10**7, callback=lambda *_: record_steps(model.num_timesteps) or True)


def main() -> None:
    delete_results("frames", env_id=ENV_ID)
    for _ in range(REPEAT_COUNT):
        for algorithm in "A2C", "PPO":
            for library in "rollick", "sb3":
                command = [get_python_path(library), __file__, library, algorithm]
                output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
                result = dict(env_id=ENV_ID, library=library, algorithm=algorithm)
                append_result(
                    "frames", result | dict(per_second=json.loads(output.splitlines()[-1]))
                )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(round(measure_throughput(*sys.argv[1:])))
    else:
        main()
