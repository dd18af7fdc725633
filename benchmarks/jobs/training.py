"""Training, resuming, several seeds and tuning."""

import functools
from collections.abc import Callable

from jobs import Job

ENV_ID, COMPILED_ENV_ID = "CartPole-v1", "compiled/CartPole"
INITIAL_STEPS = 2_000  # trained before a run is resumed


def create_command_preparer(template: str) -> Callable[[int], list[str]]:
    return lambda size: template.format(size).split()


def prepare_offline_train(rows: int) -> list[str]:
    import numpy as np

    rng = np.random.default_rng(0)
    obs, action = rng.normal(size=(rows, 2)), rng.integers(2, size=rows)
    next_obs, terminated = 0.9 * obs + 0.1 * action[:, None], rng.random(rows) < 0.05
    table = np.column_stack([obs, action, -abs(next_obs).sum(1), next_obs, terminated])
    header = "x,y,action,reward,next_x,next_y,terminated"
    np.savetxt("log.csv", table, "%.5g", ",", header=header, comments="")
    return ["train", "log.csv"]


def prepare_resume_command(steps: int) -> list[str]:
    import rollick

    rollick.train(ENV_ID, steps=INITIAL_STEPS, out="run")
    return ["resume", "run", "--steps", str(INITIAL_STEPS + steps)]


def prepare_train(steps: int) -> Callable[[], object]:
    import rollick

    return functools.partial(rollick.train, ENV_ID, steps=steps)


def prepare_resume(steps: int) -> Callable[[], object]:
    import rollick

    rollick.train(ENV_ID, steps=INITIAL_STEPS, out="run")
    return functools.partial(rollick.resume, "run", steps=INITIAL_STEPS + steps)


def prepare_train_seeds(seeds: int) -> Callable[[], object]:
    import rollick

    return functools.partial(rollick.train_seeds, COMPILED_ENV_ID, seeds=seeds, steps=5_000)


def prepare_resume_seeds(steps: int) -> Callable[[], object]:
    import rollick

    rollick.train_seeds(ENV_ID, seeds=2, steps=INITIAL_STEPS, out="run")
    return functools.partial(rollick.resume_seeds, "run", steps=INITIAL_STEPS + steps)


def prepare_tune(steps: int) -> Callable[[], object]:
    import rollick

    return functools.partial(rollick.tune, ENV_ID, seconds=1, steps=steps, trials=1)


JOBS = [
    Job(
        "rollick train",
        "steps of CartPole",
        10_000,
        create_command_preparer(f"train {ENV_ID} --steps {{}}"),
    ),
    Job(
        "rollick train",
        "compiled steps",
        25_000,
        create_command_preparer(f"train {COMPILED_ENV_ID} --steps {{}}"),
    ),
    Job("rollick train", "rows of a log", 10_000, prepare_offline_train),
    Job(
        "rollick train --seeds",
        "seeds",
        2,
        create_command_preparer(f"train {ENV_ID} --steps 2000 --seeds {{}}"),
    ),
    Job(
        "rollick train --workers",
        "steps",
        2_000,
        create_command_preparer(f"train {ENV_ID} --workers 1 --steps {{}}"),
    ),
    Job("rollick resume", "more steps", 5_000, prepare_resume_command),
    Job(
        "rollick tune",
        "steps a try",
        1_200,
        create_command_preparer(f"tune {ENV_ID} --seconds 1 --steps {{}}"),
    ),
    Job("rollick.train", "steps of CartPole", 10_000, prepare_train),
    Job("rollick.resume", "more steps", 5_000, prepare_resume),
    Job("rollick.train_seeds", "compiled seeds", 2, prepare_train_seeds),
    Job("rollick.resume_seeds", "more steps of 2 seeds", 2_000, prepare_resume_seeds),
    Job("rollick.tune", "steps a try", 1_200, prepare_tune),
]
