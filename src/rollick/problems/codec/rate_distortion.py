"""Estimating the bits and the task loss of each block at each QP, from real encodes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.fft
from PIL import Image

from rollick.problems.codec import hevc
from rollick.problems.codec.block_features import IMPORTANCE_OFFSET, compute_block_means
from rollick.problems.codec.coder import Coder
from rollick.problems.codec.qp_selection import QP_VALUES
from rollick.problems.codec.task import Task, scale_size

MEASURED_QPS = np.array([22, 30, 37, 44, 51])  # the others are interpolated
MIN_CROP_FRACTION = 0.5
ZOOM_PROBABILITY, MAX_ZOOM = 0.3, 2.3
DCT_SIZE = 8
QUANTIZER_DEAD_ZONE = 2 / 3  # as a fraction of the quantization step
MIN_BITS_PER_PIXEL = 0.004


class RateDistortionTable(NamedTuple):
    """One row for each block. Partial blocks at the edges are scaled to full blocks."""

    features: np.ndarray  # [block, feature]
    bits: np.ndarray  # [block, QP]
    loss: np.ndarray  # [block, QP]; its mean over an image is the task's loss

    @classmethod
    def from_tables(cls, tables: Iterable["RateDistortionTable"]) -> "RateDistortionTable":
        """Join the rows of several tables."""
        return cls(*map(np.concatenate, zip(*tables, strict=True)))


def measure_random_crop(
    coder: Coder, image: Image.Image, rng: np.random.Generator
) -> RateDistortionTable:
    """Encode a random crop at each of `MEASURED_QPS`, and attribute the totals to its blocks.

    x265 and the model report only totals. Bits are attributed by the DCT coefficients, and the
    loss by the importance times the squared error.

    Args:
        coder: Supplies the task.
        image: An RGB image.
        rng: Draws the crop.
    """
    assert coder.task
    crop = _draw_random_crop(coder.task, image, rng)
    source, luma = coder.analyze_image(crop), _get_luma(crop)
    block_sides = (np.diff(np.r_[0 : side : hevc.BLOCK_SIZE, side]) for side in luma.shape)
    block_areas = np.outer(*block_sides)
    bits, losses = [], []
    for qp, bit_rates in zip(MEASURED_QPS, _estimate_bits_per_pixel(luma), strict=True):
        stream = hevc.encode_image(crop, qp)
        slice_bits = 8 * len(stream.rpartition(hevc.START_CODE)[2])
        bits.append(bit_rates * slice_bits * hevc.BLOCK_SIZE**2 / (bit_rates * block_areas).sum())

        decoded = hevc.decode_image(stream).crop((0, 0, *crop.size))
        squared_errors = compute_block_means((_get_luma(decoded) - luma) ** 2)
        distortion = (source.blocks.importance + IMPORTANCE_OFFSET) * (squared_errors + 0.1)
        task_loss = coder.task.loss(source.view.answer, coder.task.answer(decoded))
        losses.append(distortion / np.average(distortion, weights=block_areas) * (task_loss + 1e-3))
    return RateDistortionTable(
        features=source.blocks.features.reshape(block_areas.size, -1),
        bits=_interpolate_over_qps(bits),
        loss=_interpolate_over_qps(losses),
    )


def _draw_random_crop(task: Task, image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Most crops have the model's resolution. Some are larger, as images are with `keep_size`."""
    sides = image.size * rng.uniform(MIN_CROP_FRACTION, 1, 2)
    left, top = rng.random(2) * (image.size - sides)
    size = max(1, round(sides[0])), max(1, round(sides[1]))
    zoom = rng.uniform(1, MAX_ZOOM) if rng.random() < ZOOM_PROBABILITY else 1
    size = min(size, scale_size(task.seen_size(size), zoom))
    box = left, top, left + sides[0], top + sides[1]
    crop = image.resize(size, Image.Resampling.LANCZOS, box)
    return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else crop


def _get_luma(image: Image.Image) -> np.ndarray:
    return np.asarray(image.convert("L"), np.float32)


def _estimate_bits_per_pixel(luma: np.ndarray) -> list[np.ndarray]:
    """Return an estimate, [block_row, block_column], for each of `MEASURED_QPS`."""
    padded = np.pad(luma, [(0, -side % DCT_SIZE) for side in luma.shape], "edge")
    tiles = padded.reshape(len(padded) // DCT_SIZE, DCT_SIZE, -1, DCT_SIZE)
    centered = tiles - tiles.mean((1, 3), keepdims=True)
    magnitudes = abs(scipy.fft.dctn(centered, axes=(1, 3), norm="ortho")).reshape(padded.shape)
    estimates = []
    for qp in MEASURED_QPS:
        levels = magnitudes / 2 ** ((qp - 4) / 6)  # in HEVC's quantization steps
        coded_bits = (levels > QUANTIZER_DEAD_ZONE) * (4 + 2 * np.log2(1 + levels))
        block_bits = compute_block_means(coded_bits + levels.clip(max=1) ** 2)
        estimates.append(MIN_BITS_PER_PIXEL + block_bits)
    return estimates


def _interpolate_over_qps(measurements: list[np.ndarray]) -> np.ndarray:
    """Return [block, QP]. Bits and loss are about exponential in the QP, so logs are used."""
    count = len(MEASURED_QPS)
    weights = np.array([np.interp(QP_VALUES, MEASURED_QPS, one_hot) for one_hot in np.eye(count)])
    return np.exp(np.log(np.reshape(measurements, (count, -1))).T @ weights).astype(np.float32)
