"""Reading array files."""

import contextlib
import gzip
import io
import random
from pathlib import Path

import numpy as np
import pytest

import rollick
from rollick.problems import nas
from rollick.problems.nas.dataset import read_dataset
from rollick.problems.nas.preprocessing import Preprocessor

IMAGES = np.arange(32, dtype=np.uint8).reshape(8, 2, 2)
LABELS = np.arange(8) % 2


def serialize_idx(array, type_code=0x08):
    return (
        bytes([0, 0, type_code, array.ndim])
        + np.array(array.shape, ">u4").tobytes()
        + array.tobytes()
    )


def test_object_array_is_never_unpickled():
    np.savez("a.npz", x=np.array([{}] * 30), y=np.arange(30) % 2)
    with pytest.raises(rollick.Error, match="allow_pickle"):
        nas.design("a.npz")


def test_mutated_array_file_is_read_or_raises_error():
    rng, readable_names = random.Random(0), set()
    np.save(npy_file := io.BytesIO(), IMAGES)
    np.savez_compressed(npz_file := io.BytesIO(), x=IMAGES)
    files = {
        "x.npy": npy_file.getvalue(),
        "x.npz": npz_file.getvalue(),
        "x-ubyte": serialize_idx(IMAGES),
        "x-ubyte.gz": gzip.compress(serialize_idx(IMAGES)),
    }
    for _ in range(300):
        name = rng.choice(sorted(files))
        data = bytearray(files[name])
        data[rng.randrange(len(data))] = rng.randrange(256)
        Path(name).write_bytes(data[: rng.choice([len(data), rng.randrange(len(data))])])
        with contextlib.suppress(rollick.Error):
            read_dataset(name, LABELS)
            readable_names.add(name)
    assert readable_names >= {"x.npy", "x-ubyte"}


@pytest.mark.parametrize(
    ("type_code", "dtype"),
    [(0x09, "i1"), (0x0B, ">i2"), (0x0C, ">i4"), (0x0D, ">f4"), (0x0E, ">f8")],
)
def test_idx_file_is_read_with_its_declared_type(type_code, dtype):
    expected = IMAGES.astype(int) - 16
    Path("x-ubyte").write_bytes(serialize_idx(expected.astype(dtype), type_code))
    assert (read_dataset("x-ubyte", LABELS).inputs == expected).all()


def test_12_bit_images_are_standardized_like_8_bit_images():
    def encode_images(images):
        dataset = read_dataset(images, LABELS)
        return Preprocessor.from_dataset(dataset, np.arange(8)).encode_inputs(dataset.inputs)

    expected = (IMAGES - IMAGES.mean()) / IMAGES.std()
    for images in IMAGES, IMAGES.astype(np.uint16) * 128:
        np.testing.assert_allclose(encode_images(images)[..., 0], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["x.npy", "x-ubyte"])
def test_file_with_second_array_raises_error(name):
    np.save(npy_file := io.BytesIO(), IMAGES)
    Path(name).write_bytes(2 * (npy_file.getvalue() if name == "x.npy" else serialize_idx(IMAGES)))
    with pytest.raises(rollick.Error, match="more data after its first array"):
        read_dataset(name, LABELS)


def test_unused_input_array_raises_error():
    np.savez("a.npz", x=IMAGES, y=LABELS, x_holdout=IMAGES, y_holdout=LABELS)
    with pytest.raises(rollick.Error, match="x_holdout has the shape of further inputs"):
        read_dataset("a.npz", None)


def test_all_named_subsets_are_used():
    arrays = {"class_names": np.array(["a", "b"])}
    for subset in "train", "validation", "test":
        arrays |= {f"x_{subset}": IMAGES, f"{subset}_labels": LABELS}
    dataset = read_dataset(arrays, None)
    assert (len(dataset.inputs), dataset.test_row_count) == (24, 8)


def test_label_archive_supplies_its_label_array():
    np.savez("labels.npz", ids=np.arange(8) // 4, labels=LABELS)
    assert (read_dataset(IMAGES, "labels.npz").labels == LABELS).all()


def test_many_integer_labels_need_explicit_task_unless_class_ids():
    inputs, class_ids = np.zeros((100, 2)), np.arange(100) % 50
    assert len(read_dataset(inputs, class_ids).label_column.categories) == 50
    with pytest.raises(rollick.Error, match="--classes or --number"):
        read_dataset(inputs, ages := 18 + class_ids)
    assert (read_dataset(inputs, ages, classes=False).labels == ages).all()
