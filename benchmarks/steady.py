"""Steady-state steps per second of rollick and Rejax at equal settings. See docs/benchmarks.md."""

import contextlib
import dataclasses
import itertools
import statistics
import subprocess
import sys
import time

from launch import acquire_timing_lock, append_result, delete_results, get_python_path

ENV_BY_ALGORITHM = {"PPO": "CartPole-v1", "SAC": "Pendulum-v1", "DQN": "CartPole-v1"}
SEED_COUNTS = 1, 8
WINDOW_COUNT, WINDOW_SECONDS = 3, 2
UNTIMED_STEPS = {"PPO": 300_000, "SAC": 6000, "DQN": 6000}  # past warm-up and compilation


class ThroughputMeter:
    """Samples the step count once per window, and interrupts training after the last one."""

    def __init__(self):
        self.samples: list[tuple[float, int]] = []

    def record_steps(self, steps: int) -> None:
        if not self.samples or time.monotonic() > self.samples[-1][0] + WINDOW_SECONDS:
            self.samples.append((time.monotonic(), steps))
        if len(self.samples) > WINDOW_COUNT:
            raise KeyboardInterrupt

    def compute_rate(self) -> float:
        return statistics.median(
            (end_steps - start_steps) / (end_time - start_time)
            for (start_time, start_steps), (end_time, end_steps) in itertools.pairwise(self.samples)
        )


def run_rejax(algorithm: str, seeds: int, meter: ThroughputMeter) -> None:
    import jax
    from rejax_peer import create_agent, create_initial_state

    agent, run_chunk, steps = create_agent(algorithm, ENV_BY_ALGORITHM[algorithm])
    map_seeds, keys = jax.vmap, jax.random.split(jax.random.PRNGKey(0), seeds)
    if seeds == 1:
        map_seeds, keys = lambda function: function, keys[0]
    state = jax.jit(map_seeds(lambda key: create_initial_state(agent, key)))(keys)
    run_chunk = jax.jit(map_seeds(run_chunk))
    for total_steps in itertools.count(steps, steps):
        state = jax.block_until_ready(run_chunk(state))
        if total_steps > getattr(agent, "fill_buffer", 0):
            meter.record_steps(total_steps * seeds)


def run_rollick(algorithm: str, seeds: int, meter: ThroughputMeter) -> None:
    import rollick

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class UndelayedSAC(rollick.SAC):
        actor_delay = 1  # Rejax updates the actor after every critic update

    off_policy_settings = dict(width=64, n_steps=1, priorities=0, warmup_steps=256)
    agent, envs = {
        "PPO": (rollick.PPO(rollout_steps=500, epochs=5, minibatches=5), 5),
        "SAC": (
            UndelayedSAC(
                batch_size=256, updates_per_step=1, replay_size=10_000, **off_policy_settings
            ),
            1,
        ),
        "DQN": (
            rollick.DQN(
                batch_size=100, updates_per_step=0.5, replay_size=50_000, **off_policy_settings
            ),
            10,
        ),
    }[algorithm]
    steps_by_seed = [0] * seeds

    def on_progress(progress: rollick.Progress) -> None:
        steps_by_seed[progress.seed] = progress.steps
        if min(steps_by_seed) > UNTIMED_STEPS[algorithm]:
            meter.record_steps(sum(steps_by_seed))

    env = f"gymnax/{ENV_BY_ALGORITHM[algorithm]}"
    rollick.train_seeds(env, agent, seeds=seeds, envs=envs, steps=10**9, on_progress=on_progress)


def main() -> None:
    delete_results("steady")
    for algorithm, seeds, library in itertools.product(
        ENV_BY_ALGORITHM, SEED_COUNTS, ("rollick", "rejax")
    ):
        with acquire_timing_lock():
            command = get_python_path(library), __file__, library, algorithm, str(seeds)
            rate = int(subprocess.check_output(command))
        append_result(
            "steady", dict(library=library, algorithm=algorithm, seeds=seeds, per_second=rate)
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        library, algorithm, seeds = sys.argv[1:]
        run_library = run_rollick if library == "rollick" else run_rejax
        meter = ThroughputMeter()
        with contextlib.suppress(KeyboardInterrupt):
            run_library(algorithm, int(seeds), meter)
        print(round(meter.compute_rate()))
    else:
        main()
