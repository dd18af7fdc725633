"""The supervised dataset that a network is designed for: table rows, or an array of images."""

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.errors import Error, validate_number
from rollick.files import wrap_read_errors
from rollick.problems.nas.array_files import is_array_file, read_arrays
from rollick.tables.labeled import FeatureColumn, compute_stratified_ranks, read_labeled_data

MIN_ROWS = 20
MAX_INPUT_SIZE = 2**18  # values in one example
MAX_INPUT_MAGNITUDE = 1e30
MAX_CLASSES = 10_000
MAX_UNAMBIGUOUS_CLASSES = 20  # more distinct integer labels than this could be a regression target
HELD_OUT_FRACTION = 0.15  # for validation, and again for the test
MAX_VALIDATION_ROWS, MAX_TEST_ROWS = 5000, 10_000
INPUT_KEYS = "x", "images", "data", "features", "arr_0"
LABEL_KEYS = "y", "labels", "target", "targets", "arr_1"


class RowSplit(NamedTuple):
    """Shuffled row indices of the three subsets."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


class SupervisedDataset(NamedTuple):
    """Inputs and labels."""

    inputs: np.ndarray  # [row, column] for a table; 3 or 4 axes for images
    labels: np.ndarray  # [row]: indices into `label_column.categories`, or regression targets
    label_column: FeatureColumn
    input_columns: tuple[FeatureColumn, ...] = ()  # empty for images
    test_row_count: int = 0  # the last rows, if the user supplied a test set
    notes: tuple[str, ...] = ()

    def split_rows(self, rng: np.random.Generator) -> RowSplit:
        """Draw a stratified split.

        Raises:
            Error: If there are fewer than `MIN_ROWS` rows, not counting a supplied test set.
        """
        row_count = len(self.labels) - self.test_row_count
        validate_number("The number of rows", row_count, MIN_ROWS, integer=True)
        validation_fraction = min(HELD_OUT_FRACTION, MAX_VALIDATION_ROWS / row_count)
        test_fraction = (
            0 if self.test_row_count else min(HELD_OUT_FRACTION, MAX_TEST_ROWS / row_count)
        )
        ranks = compute_stratified_ranks(self.labels[:row_count], rng)
        is_validation = ranks < validation_fraction
        is_train = ranks >= validation_fraction + test_fraction
        is_test = np.r_[~is_validation & ~is_train, np.ones(self.test_row_count, bool)]
        return RowSplit(
            *(rng.permutation(np.flatnonzero(mask)) for mask in (is_train, is_validation, is_test))
        )


def read_dataset(
    source: Any, label: Any, ignore: Sequence[str] = (), classes: bool | None = None
) -> SupervisedDataset:
    """Read a table or arrays.

    Args:
        source: A table, an array, an array file, or a mapping of named arrays.
        label: For a table, the label column. For an array, the labels or their file. None if
            `source` contains named labels.
        ignore: Columns of a table to exclude.
        classes: True for classification, False for regression, or None to infer it.

    Raises:
        Error: If the data cannot be read, or the inputs or labels are invalid.
    """
    has_named_arrays = isinstance(source, Mapping) and label is None
    if not (isinstance(source, np.ndarray) or is_array_file(source) or has_named_arrays):
        if not isinstance(label, str):
            raise Error(f"label must name the table's column to predict, not {label!r:.50}.")
        table = read_labeled_data(source, label, ignore, classes)
        inputs = _convert_to_float32(table.values)
        return SupervisedDataset(
            inputs, table.labels, table.label, table.columns, notes=table.notes
        )
    if ignore:
        raise Error("ignore applies only to a table. Remove those columns from the array itself.")
    arrays = read_arrays(source)
    if isinstance(label, str | os.PathLike) and not is_array_file(label):
        raise Error(f"The labels of an array must be an .npy or an IDX file, not {label}.")
    if label is not None:
        arrays["y"] = _read_label_array(label)
    hint = "Name the inputs x and the labels y, and optionally add x_test and y_test."
    with wrap_read_errors("the arrays", hint):
        return _create_array_dataset(arrays, classes)


def _create_array_dataset(
    arrays: Mapping[str, np.ndarray], classes: bool | None
) -> SupervisedDataset:
    unused = dict(arrays)
    input_subsets = _pop_subsets(unused, INPUT_KEYS)
    label_subsets = _pop_subsets(unused, LABEL_KEYS)
    for name, array in unused.items():
        if array.ndim > 1 and array.shape[1:] == input_subsets[0].shape[1:]:
            raise Error(
                f"{name} has the shape of further inputs, but would not be used. Merge it into x "
                "or x_test, or remove it."
            )
    input_counts, label_counts = list(map(len, input_subsets)), list(map(len, label_subsets))
    if input_counts != label_counts:
        raise Error(f"there are {input_counts} inputs, but {label_counts} labels.")

    inputs = np.concatenate(input_subsets)
    if inputs.dtype.kind not in "fiub" or not 2 <= inputs.ndim <= 4:
        raise Error(f"inputs must be numeric with 2 to 4 axes, not {inputs.dtype} {inputs.shape}.")
    validate_number("The size of an input", inputs[0].size, 1, MAX_INPUT_SIZE)
    is_images = inputs.ndim > 2
    if not (is_images and inputs.dtype == np.uint8):
        inputs = _convert_to_float32(inputs)
        if is_images and not np.isfinite(inputs).all():
            raise Error("an image contains a value that is not finite.")
    columns = () if is_images else tuple(FeatureColumn(str(i)) for i in range(inputs.shape[1]))

    labels, label_column = _encode_labels(np.concatenate(label_subsets), classes)
    class_count = len(label_column.categories or ())
    notes: tuple[str, ...] = ()
    if class_count > MAX_UNAMBIGUOUS_CLASSES and not classes:
        notes = (
            f"The labels are treated as {class_count:,} classes. For regression, pass --number "
            "(in Python, classes=False).",
        )
    return SupervisedDataset(inputs, labels, label_column, columns, sum(input_counts[1:]), notes)


def _read_label_array(source: Any) -> np.ndarray:
    arrays = read_arrays(source)
    names = list(arrays) if len(arrays) == 1 else [name for name in LABEL_KEYS if name in arrays]
    if len(names) != 1:
        raise Error(f"label contains the arrays {list(arrays)!r:.200}. Name the labels y.")
    return arrays[names[0]]


def _pop_subsets(arrays: dict[str, np.ndarray], keys: Sequence[str]) -> list[np.ndarray]:
    """Remove and return the training and validation arrays as one, then the test array if any."""

    def pop_array(*subset_names: str) -> list[np.ndarray]:
        for key, subset_name in itertools.product(keys, subset_names):
            for name in f"{key}_{subset_name}".strip("_"), f"{subset_name}_{key}":
                if name in arrays:
                    return [arrays.pop(name)]
        return []

    train = pop_array("", "train")
    if not train:
        raise KeyError(keys[0])
    return [np.concatenate(train + pop_array("val", "valid", "validation")), *pop_array("test")]


def _convert_to_float32(values: np.ndarray) -> np.ndarray:
    if (values > MAX_INPUT_MAGNITUDE).any() or (values < -MAX_INPUT_MAGNITUDE).any():
        raise Error(
            f"An input is infinite or exceeds {MAX_INPUT_MAGNITUDE:g}. Use NaN for missing values."
        )
    return values.astype(np.float32)


def _encode_labels(labels: np.ndarray, classes: bool | None) -> tuple[np.ndarray, FeatureColumn]:
    is_one_hot = labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all()
    if is_one_hot:
        if (labels.sum(1) != 1).any():
            raise Error("each row of one-hot labels must have exactly one class.")
        labels = labels.argmax(1)
        classes = classes is not False
    is_float = labels.dtype.kind == "f"
    if labels.size != len(labels) or (is_float and not np.isfinite(labels).all()):
        raise Error("each example must have exactly one label, which must be finite.")
    if classes is False or (classes is None and is_float and (labels % 1).any()):
        return labels.ravel().astype(float), FeatureColumn("y")
    categories, indices = np.unique(labels.ravel(), return_inverse=True)
    validate_number("The number of classes", len(categories), 2, min(MAX_CLASSES, len(labels) // 2))
    if (
        classes is None
        and len(categories) > MAX_UNAMBIGUOUS_CLASSES
        and not _are_class_ids(categories)
    ):
        raise Error(
            f"the labels are {len(categories):,} integers from {categories[0]:g} to "
            f"{categories[-1]:g}, which could be classes or regression targets. Pass --classes or "
            "--number (in Python, classes=True or classes=False)."
        )
    return indices, FeatureColumn("y", tuple(map(str, categories)))


def _are_class_ids(categories: np.ndarray) -> bool:
    """Return whether sorted distinct labels are text, or consecutive integers from 0 or 1."""
    if categories.dtype.kind not in "fiu":
        return True
    return bool(categories[0] in (0, 1) and (np.diff(categories) == 1).all())
