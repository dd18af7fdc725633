"""Policy files round-trip, and malformed ones raise an `Error` that names the cause."""

import contextlib
import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from support.helpers import TESTS_DIRECTORY, are_trees_equal, run_python
from support.mutations import mutate_file
from support.nested_spaces import (
    NESTED_ACTION_SPACE,
    NESTED_OBS_BATCH,
    NESTED_OBS_SPACE,
    create_nested_env,
)

import rollick

FIXTURE_DIRECTORY = TESTS_DIRECTORY / "fixtures"


def write_modified_policy(modify):
    """Write a copy of a released file after `modify(header, arrays)`, and return its path."""
    with safetensors.safe_open(FIXTURE_DIRECTORY / "format-1-ppo.safetensors", "numpy") as file:
        header = json.loads(file.metadata()["rollick"])
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    modify(header, arrays)
    safetensors.numpy.save_file(arrays, "modified", {"rollick": json.dumps(header)})
    return "modified"


def test_saved_policy_acts_identically_in_new_process(agent_class):
    policy = rollick.train(create_nested_env, agent_class(), steps=4096).last
    policy.save("p")
    loaded = rollick.load("p")
    assert (loaded.observation_space, loaded.action_space) == (
        NESTED_OBS_SPACE,
        NESTED_ACTION_SPACE,
    )
    assert are_trees_equal(loaded.act(NESTED_OBS_BATCH), policy.act(NESTED_OBS_BATCH))
    obs = {"x": [[1, 2], [3, -4]], "y": (5, [0, 1])}
    code = f"import rollick; p = rollick.load('p'); print(p.act({obs}), p.value({obs}))"
    assert run_python("-c", code).stdout == f"{policy.act(obs)} {policy.value(obs)}\n"


def test_load_rejects_pickle_without_executing_it():
    class CreatesFileWhenUnpickled:
        def __reduce__(self):
            return Path.touch, (Path("marker"),)

    Path("pickled").write_bytes(pickle.dumps(CreatesFileWhenUnpickled()))
    with pytest.raises(rollick.Error, match="pickles are never opened"):
        rollick.load("pickled")
    assert not Path("marker").exists()


@pytest.mark.parametrize("length", [0, 5, 100, -1])
def test_load_rejects_truncated_file(length):
    Path("policy").write_bytes(
        (FIXTURE_DIRECTORY / "format-1-ppo.safetensors").read_bytes()[:length]
    )
    with pytest.raises(rollick.Error, match="truncated"):
        rollick.load("policy")


def test_load_rejects_any_flipped_bit():
    data = (FIXTURE_DIRECTORY / "format-1-ppo.safetensors").read_bytes()
    rng = np.random.default_rng(0)
    for byte_index in rng.integers(len(data), size=300):
        corrupted = bytearray(data)
        corrupted[byte_index] ^= 1 << rng.integers(8)
        Path("corrupted").write_bytes(corrupted)
        with pytest.raises(rollick.Error, match="Cannot load corrupted"):
            rollick.load("corrupted")


@pytest.mark.filterwarnings("ignore")
def test_mutated_file_with_valid_checksum_loads_or_raises_error():
    rng, loaded_count = random.Random(0), 0
    sources = [
        *sorted(FIXTURE_DIRECTORY.glob("format-[12367]-*.safetensors")),
        FIXTURE_DIRECTORY / "run-3-tasks/policy.safetensors",
    ]
    for source in sources * 25:
        mutate_file(source, Path("modified"), rng)
        with contextlib.suppress(rollick.Error):
            rollick.load("modified")
            loaded_count += 1
    assert 0 < loaded_count < 10 * len(sources)


def test_load_rejects_oversized_array_index():
    Path("long").write_bytes((2**24 + 8).to_bytes(8, "little") + b" " * (2**24 + 8))
    with pytest.raises(rollick.Error, match="array index is over the limit"):
        rollick.load("long")


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda header, _: header.update(format_version=8), "format version 8.*Upgrade rollick"),
        (lambda header, _: header.pop("action_space"), "'action_space' is missing"),
        (lambda _, arrays: arrays.pop("actor.heads.0.bias"), "'actor.heads.0.bias' is missing"),
        (lambda _, arrays: arrays["actor.heads.0.bias"].fill(np.nan), "finite"),
        (lambda _, arrays: arrays["actor.heads.0.bias"].fill(3), "checksum"),
        (lambda header, _: header.update(stochastic=True), "checksum"),
        (lambda header, _: header["architecture"].update(actor_width=10**9), "actor_width must be"),
        (lambda header, _: header["architecture"].update(actor_activation="os.system"), "unknown"),
        (lambda header, _: header.update(action_space={"type": "Text"}), "'Text' is unknown"),
        (
            lambda header, _: header.update(action_space={"type": "MultiBinary", "n": 10**12}),
            "limit",
        ),
        (lambda header, _: header.update(action_space=[]), "damaged"),
        (lambda header, _: header.update(padding="x" * 2**22), "limit"),
    ],
)
def test_load_error_names_invalid_field(modify, message):
    with pytest.raises(rollick.Error, match=message):
        rollick.load(write_modified_policy(modify))


def test_load_rejects_path_that_is_not_a_policy():
    safetensors.numpy.save_file({"w": np.ones(1)}, "model")
    for path, message in ("model", "no rollick header"), ("nothing", "no such"), (".", "no such"):
        with pytest.raises(rollick.Error, match=message):
            rollick.load(path)


def test_failed_save_leaves_no_temporary_file(cartpole_run):
    Path("occupied").mkdir()
    with pytest.raises(rollick.Error, match="Cannot write occupied"):
        cartpole_run.policy.save("occupied")
    assert [path.name for path in Path().iterdir()] == ["occupied"]
