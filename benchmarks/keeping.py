"""Checkpointing time, run directory size and resume time, with up to a million transitions."""

import tempfile
import time
from pathlib import Path

from launch import append_result, delete_results

import rollick

STEPS = {"LunarLander-v3": 200_000, "HalfCheetah-v5": 1_100_000}


class TrainingResumed(Exception):
    """Stops a resumed run at its first progress callback."""


def stop_training(progress: rollick.Progress) -> None:
    raise TrainingResumed


def measure_storage_costs(env_id: str, steps: int, directory: Path) -> None:
    start_time = time.monotonic()
    run = rollick.train(env_id, steps=steps, out=directory)
    seconds = time.monotonic() - start_time
    # The final files are written after `run.seconds` is recorded.
    save_seconds = run.time_spent["saving"] + seconds - run.seconds
    byte_count = sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
    start_time = time.monotonic()
    try:
        rollick.resume(directory, on_progress=stop_training)
    except TrainingResumed:
        resume_seconds = round(time.monotonic() - start_time, 1)
    result = dict(
        env_id=env_id, steps=steps, seconds=round(seconds, 2), saving=round(save_seconds, 3)
    )
    append_result(
        "keeping", result | dict(megabytes=round(byte_count / 1e6, 1), resuming=resume_seconds)
    )


def main() -> None:
    for env_id, steps in STEPS.items():
        delete_results("keeping", env_id=env_id)
        # The default temporary directory may be in RAM.
        with tempfile.TemporaryDirectory(dir=Path(__file__).parent) as directory:
            measure_storage_costs(env_id, steps, Path(directory))


if __name__ == "__main__":
    main()
