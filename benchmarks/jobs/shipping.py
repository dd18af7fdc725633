"""Checking an environment, and evaluating, exporting and serving a trained policy."""

import shutil
from pathlib import Path

from jobs import Job

ENV_ID = "CartPole-v1"
INVENTORY_ENV = f"{Path(__file__).parents[2]}/examples/inventory.py:Inventory"


def create_run(width=64, env=ENV_ID, steps=1):
    """Train into the directory `run`, and clear JAX's caches so that later calls compile."""
    import jax

    import rollick

    rollick.train(env, rollick.PPO(width=width), steps=steps, out="run")
    jax.clear_caches()
    return "run"


def create_policy(**options):
    import rollick

    return rollick.load(create_run(**options))


def create_run_of_size(count):
    """Create a run with about `count` weights. Actor and critic each have about width**2."""
    return create_run(round((count / 2) ** 0.5))


def duplicate_run(count):
    create_run(steps=5000)
    return [str(shutil.copytree("run", f"run-{i}")) for i in range(count)]


def create_function_preparer(name, create_arguments):
    """Time `rollick.<name>(*create_arguments(size))`, excluding its imports."""

    def prepare_call(size):
        import rollick

        function, values = getattr(rollick, name), create_arguments(size)
        return lambda: function(*values)

    return prepare_call


def prepare_check(size):
    from rollick import check

    return lambda: check(ENV_ID, steps=size, seconds=600)


def create_batch_preparer(method):
    def prepare_call(size):
        import numpy as np

        function = getattr(create_policy(), method)
        batch = np.random.default_rng(0).normal(size=(size, 4))
        return lambda: function(batch)

    return prepare_call


def prepare_unbatched_act(size):
    policy = create_policy()
    return lambda: [policy.act([0, 0, 0.1, 1]) for _ in range(size)]


def prepare_save(size):
    import rollick

    policy = rollick.load(create_run_of_size(size))
    return lambda: policy.save("policy.safetensors")


def prepare_requests(size):
    """Use Starlette's test client, whose overhead is most of the measured time."""
    from starlette.testclient import TestClient

    import rollick

    service, run, headers = rollick.service, create_run(), {"Authorization": "Bearer test-token"}

    def send_requests():
        with TestClient(service(run, "test-token"), headers=headers) as client:
            for _ in range(size):
                client.post("/act", json={"observation": [0, 0, 0.1, 1]}).raise_for_status()

    return send_requests


def prepare_video(size):
    import gymnasium as gym

    import rollick

    write_video, policy = rollick.write_video, create_policy(env="MountainCar-v0")
    return lambda: write_video(policy, gym.make("MountainCar-v0", size), "video.mp4")


JOBS = [
    Job("rollick --help", "command", 1, lambda _: ["--help"]),
    Job(
        "rollick check",
        "steps",
        2000,
        lambda n: ["check", INVENTORY_ENV, f"--steps={n}", "--seconds=600"],
    ),
    Job(
        "rollick eval",
        "episodes",
        100,
        lambda n: ["eval", create_run(env=INVENTORY_ENV), INVENTORY_ENV, f"--episodes={n}"],
    ),
    Job(
        "rollick ensemble",
        "members",
        2,
        lambda n: ["ensemble", *duplicate_run(n), "--out=ensemble"],
    ),
    Job("rollick report", "runs", 3, lambda n: ["report", *duplicate_run(n), "--no-video"]),
    Job(
        "rollick export",
        "weights",
        100_000,
        lambda n: ["export", create_run_of_size(n), "policy.onnx"],
    ),
    Job("rollick.check", "steps", 2000, prepare_check),
    Job(
        "rollick.load",
        "weights",
        100_000,
        create_function_preparer("load", lambda n: [create_run_of_size(n)]),
    ),
    Job(
        "rollick.evaluate",
        "episodes",
        100,
        create_function_preparer("evaluate", lambda n: [create_policy(), ENV_ID, n]),
    ),
    Job(
        "rollick.ensemble",
        "members",
        3,
        create_function_preparer("ensemble", lambda n: [[create_run()] * n]),
    ),
    Job("rollick.service", "requests", 200, prepare_requests),
    Job("rollick.write_video", "frames", 50, prepare_video),
    Job("rollick.Policy.act", "calls", 1000, prepare_unbatched_act),
    Job("rollick.Policy.act", "rows", 100_000, create_batch_preparer("act")),
    Job("rollick.Policy.value", "rows", 100_000, create_batch_preparer("value")),
    Job("rollick.Policy.save", "weights", 100_000, prepare_save),
]
