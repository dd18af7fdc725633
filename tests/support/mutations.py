"""Random mutations that keep a file parsable, to test the validation that follows parsing."""

import json
import random

import numpy as np

from rollick.storage import tensor_file

EDGE_CASE_VALUES = (
    None, True, 0, -1, 1, 3, 0.5, 10**9, 2**63, 10**400, -1e308, 1e308, float("nan"), float("inf"),
    "", "1", "Box", "\ud800", "a/\0", [], [[]], [0], [1, 2, 3], {}, {"steps": 1},
)  # fmt: skip


def mutate_json(value, rng: random.Random):
    """Return a copy of a JSON value with one element deleted, duplicated or replaced."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return rng.choice(EDGE_CASE_VALUES)
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if (uniform_sample := rng.random()) < 0.1:
        del copy[key]
    elif uniform_sample < 0.15 and isinstance(copy, list):
        copy.append(copy[key])
    else:
        copy[key] = mutate_json(copy[key], rng)
    return copy


def mutate_file(source, target, rng: random.Random):
    """Write a mutated copy of a JSON file, or of a safetensors file with a valid checksum."""
    if source.suffix == ".json":
        return target.write_text(json.dumps(mutate_json(json.loads(source.read_text()), rng)))
    header, arrays = tensor_file.read_tensor_file(source, 100, 2**30)
    del header["sha256"]
    if rng.random() < 0.7:
        header = mutate_json({"": header}, rng)
        header = header[""] if isinstance(header, dict) and isinstance(header.get(""), dict) else {}
    else:
        array = arrays[name := rng.choice(sorted(arrays))]
        replacements = (
            array * 0,
            array[None],
            array.ravel()[1:],
            np.full_like(array, 127),
            array > 0,
        )
        arrays[name] = rng.choice(
            [*replacements, array.astype(np.float16), -array.astype(np.int64)]
        )
    tensor_file.write_tensor_file(target, header, arrays)
