"""Input preprocessing and output postprocessing. Both are exported with the network to ONNX."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.networks.normalization import OBS_CLIP, Normalizer, RunningMeanVariance
from rollick.problems.nas.dataset import SupervisedDataset
from rollick.types import Array

MAX_SAMPLE_VALUES, MIN_SAMPLE_ROWS = 2**23, 100  # for the input statistics
MAX_IMAGE_SIDE = 64  # larger images are average-pooled


class OneHotLayout(NamedTuple):
    """The one-hot features of a table's categorical columns."""

    column_selector: np.ndarray  # [column, feature]: 1 where the feature belongs to the column
    category_indices: np.ndarray  # [feature]


class Preprocessor(NamedTuple):
    """Converts raw inputs to network inputs, and network outputs to predictions."""

    input_normalizer: Normalizer  # for each column of a table, or each channel of an image
    class_count: int  # 0 for regression
    target_normalizer: Normalizer
    is_channels_first: bool = False
    one_hot_layout: OneHotLayout | None = None  # None for images
    has_missing_values: bool = False

    @classmethod
    def from_dataset(cls, dataset: SupervisedDataset, train_rows: np.ndarray) -> "Preprocessor":
        """Estimate the statistics from the shuffled row indices `train_rows`."""
        sample_size = max(MAX_SAMPLE_VALUES // dataset.inputs[0].size, MIN_SAMPLE_ROWS)
        sample = dataset.inputs[train_rows[:sample_size]].astype(float)
        class_count = len(dataset.label_column.categories or ())
        statistics = RunningMeanVariance.create_empty().add_samples(dataset.labels[train_rows])
        target_normalizer = statistics.to_normalizer()
        if not dataset.input_columns:
            is_channels_first = sample.ndim == 4 and sample.shape[1] < min(sample.shape[2:])
            images = _to_channels_last(sample, is_channels_first)
            normalizer = _fit_normalizer(images.reshape(-1, images.shape[3]))
            return cls(normalizer, class_count, target_normalizer, is_channels_first)

        features = [
            (column_index, category_index)
            for column_index, column in enumerate(dataset.input_columns)
            for category_index in range(len(column.categories or ()))
        ]
        column_indices, category_indices = np.array(features, int).reshape(-1, 2).T
        selector = np.arange(sample.shape[1])[:, None] == column_indices
        layout = OneHotLayout(selector.astype(np.float32), category_indices.astype(np.float32))
        normalizer = _fit_normalizer(sample)
        normalizer.std[column_indices] = np.inf  # a category index is not a quantity: zero it
        return cls(
            normalizer,
            class_count,
            target_normalizer,
            one_hot_layout=layout,
            has_missing_values=bool(np.isnan(sample).any()),
        )

    def encode_inputs(self, inputs: Array) -> Array:
        """Return [example, row, column, channel]. A table row becomes an image of one pixel."""
        x = inputs.astype(np.float32)
        if self.one_hot_layout is None:
            images = _to_channels_last(x, self.is_channels_first)
            return _pool_large_images(self.input_normalizer.normalize_values(images))
        is_missing = x != x
        normalized = jnp.where(is_missing, 0, self.input_normalizer.normalize_values(x))
        # Compress heavy tails, so that one outlier does not dominate the other features.
        compressed = normalized / jnp.sqrt(jnp.sqrt(1 + (normalized / 2) ** 2))
        features = [compressed.clip(-OBS_CLIP, OBS_CLIP)]
        selector, category_indices = self.one_hot_layout
        if selector.size:
            values = jnp.matmul(jnp.where(is_missing, -1, x), selector, precision="highest")
            features.append((values == category_indices).astype(np.float32))
        if self.has_missing_values:
            features.append(is_missing.astype(np.float32))
        return jnp.concatenate(features, 1)[:, None, None]

    def encode_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return float32 training targets: class indices, or normalized regression targets."""
        targets = labels if self.class_count else self.target_normalizer.normalize_values(labels)
        return np.asarray(targets, np.float32)

    def decode_outputs(self, outputs: Array) -> dict[str, Any]:
        """Convert network outputs, [example, output], to the named outputs of the ONNX model."""
        if self.class_count:
            return {"probabilities": jax.nn.softmax(outputs)}
        return {"value": self.target_normalizer.denormalize_values(outputs.sum(1))}


def _fit_normalizer(rows: np.ndarray) -> Normalizer:
    """Ignore NaN, and leave constant columns unscaled."""
    observed = np.ma.masked_invalid(rows)
    mean, std = observed.mean(0).filled(0), observed.std(0).filled(0)
    return Normalizer(np.float32(mean), np.float32(np.where(std > 1e-6 * abs(mean), std, 1)))


def _to_channels_last(images: Array, is_channels_first: bool) -> Array:
    if images.ndim == 3:
        return images[..., None]
    return images.transpose(0, 2, 3, 1) if is_channels_first else images


def _pool_large_images(images: Array) -> Array:
    batch_size, height, width, channel_count = images.shape
    pool_height, pool_width = (math.ceil(side / MAX_IMAGE_SIDE) for side in (height, width))
    if pool_height == pool_width == 1:
        return images
    padded = jnp.pad(images, ((0, 0), (0, -height % pool_height), (0, -width % pool_width), (0, 0)))
    row_count, column_count = padded.shape[1] // pool_height, padded.shape[2] // pool_width
    shape = batch_size, row_count, pool_height, column_count, pool_width, channel_count
    return padded.reshape(shape).mean((2, 4))
