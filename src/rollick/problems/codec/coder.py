"""Encoding one image: at a fixed quality, within a byte limit, or preserving the prediction."""

import dataclasses
import functools
import io
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from rollick.errors import Error, validate_number
from rollick.problems.codec import heic, hevc
from rollick.problems.codec.block_features import BlockFeatures
from rollick.problems.codec.images import read_image
from rollick.problems.codec.qp_selection import resolve_qp_selector
from rollick.problems.codec.task import ImageSize, Task, View, scale_size

if TYPE_CHECKING:
    from rollick.policy import Policy

DEFAULT_QUALITY = 70
VERIFY_QUALITY_STEP = 8
QUALITY_RAMP_WIDTH = 20  # this close to quality 0 or 100, QPs are interpolated to the extreme QP
SAFE_LOGIT_MARGIN = 0.3  # covers small differences between decoders and between resizing filters
DOWNSCALE_FACTOR = 0.7  # applied repeatedly while quality 0 exceeds `max_bytes`


class Coded(NamedTuple):
    """One encoded image."""

    data: bytes  # the contents of the file
    size: tuple[int, int]  # width and height
    qps: np.ndarray  # the QP map, [block_row, block_column]
    quality: float  # from 0 to 100
    is_raw: bool  # whether `data` is a raw HEVC stream, not a HEIC file
    verified: bool | None = None  # whether the prediction is unchanged; None without `verify`

    def decode_image(self) -> Image.Image:
        """Decode `data` to an RGB image."""
        if self.is_raw:
            return hevc.decode_image(self.data)
        return Image.open(io.BytesIO(self.data), formats=["HEIF"]).convert("RGB")

    def decode_with_each_decoder(self) -> list[Image.Image]:
        """Decode with libheif and FFmpeg. Colors differ slightly, and FFmpeg keeps the padding."""
        if self.is_raw:
            return [self.decode_image()]
        return [self.decode_image(), hevc.decode_image(self.data, "mov")]


@dataclasses.dataclass
class AnalyzedImage:
    """An image at the size at which it will be encoded, with its importance map."""

    image: Image.Image
    view: View
    zoom: float  # the image's width divided by the width to which the model resizes it

    @functools.cached_property
    def blocks(self) -> BlockFeatures:
        """The features of each block."""
        return BlockFeatures.from_image(self.image, self.view, self.zoom)

    def downscale_image(self, size: ImageSize) -> "AnalyzedImage":
        """Resize to `size`, or return `self` if that is not a reduction."""
        width, height = size
        if width > self.image.width or height > self.image.height or size == self.image.size:
            return self
        # Classifiers use the same filter, and so receive the same pixels as from the original.
        resized = self.image.resize(size, Image.Resampling.BICUBIC)
        return AnalyzedImage(resized, self.view, self.zoom * width / self.image.width)


_EncodeFunction = Callable[[AnalyzedImage, float], Coded]  # its second argument is the quality


class Coder:
    """Encodes images for a task. It is thread-safe.

    Args:
        task: The vision model. If None, every call to `encode` needs `regions`.
        method: How QPs are selected: "blend", "agent", "rule", "threshold" or "uniform"; or a
            trained agent (a policy, its file or its run directory), which is blended with the rule.
        keep_size: If true, images are not downscaled to the model's input resolution.
    """

    def __init__(
        self,
        task: Task | None,
        method: "Policy | str | os.PathLike[str]" = "blend",
        *,
        keep_size: bool = False,
    ):
        self.task = task
        self.select_qps = resolve_qp_selector(method)
        self.keep_size = keep_size

    def encode(
        self,
        photo: Any,
        quality: float | None = None,
        *,
        max_bytes: int | None = None,
        verify: bool = False,
        regions: Any = None,
        raw: bool = False,
        keep_metadata: bool = False,
    ) -> Coded:
        """Encode one image.

        Args:
            photo: A path, a Pillow image or an array.
            quality: From 0 to 100. The default is 70, or 100 with `max_bytes` and no `verify`.
            max_bytes: Lowers the quality, and then the resolution, until the file fits.
            verify: Raises the quality until the task's prediction is unchanged.
            regions: An importance map, [row, column], or a function from the image's size to one.
                It replaces the task's map, and the image keeps its size.
            raw: If true, the result is a raw HEVC stream instead of a HEIC file.
            keep_metadata: Whether to copy the EXIF data.

        Returns:
            The encoded image.

        Raises:
            Error: If an argument is invalid, the image is unreadable, or nothing fits `max_bytes`.
        """
        self.check(quality, max_bytes, verify, keep_metadata, raw, has_regions=regions is not None)
        if quality is None:
            quality = 100 if max_bytes and not verify else DEFAULT_QUALITY
        image, exif = read_image(photo, with_exif=keep_metadata)
        encode = functools.partial(self.encode_at_quality, raw=raw, exif=exif)
        full_size = self.analyze_image(image, regions)
        may_downscale = regions is None and not self.keep_size
        source = self.downscale_to_model(full_size, raw) if may_downscale else full_size

        while (coded := _encode_within_limit(encode, source, quality, max_bytes)) is None:
            smaller_size = scale_size(source.image.size, DOWNSCALE_FACTOR)
            smaller = source.downscale_image(smaller_size) if may_downscale else source
            if smaller is source:
                raise Error(
                    f"The smallest file for this image exceeds max_bytes={max_bytes:,}. "
                    "Raise max_bytes."
                )
            source = smaller
        if verify:
            return self._preserve_prediction(encode, coded, source, full_size, max_bytes)
        return coded

    def check(
        self,
        quality: float | None,
        max_bytes: int | None,
        verify: bool,
        keep_metadata: bool,
        raw: bool,
        has_regions: bool,
    ) -> None:
        """Validate the arguments of `encode` without reading an image.

        Args:
            quality: As for `encode`.
            max_bytes: As for `encode`.
            verify: As for `encode`.
            keep_metadata: As for `encode`.
            raw: As for `encode`.
            has_regions: Whether `regions` will be passed.

        Raises:
            Error: If a value is out of range, or the combination is not supported.
        """
        if quality is not None:
            validate_number("quality", quality, 0, 100)
        if max_bytes is not None:
            validate_number("max_bytes", max_bytes, 1, integer=True)
        if not self.task and (verify or not has_regions):
            request = "verify=True" if verify else "Encoding without regions"
            raise Error(f"{request} needs a model, but task is None. Pass a task to Coder.")
        if raw and keep_metadata:
            raise Error("A raw HEVC stream cannot store metadata. Write .heic for keep_metadata.")

    def analyze_image(self, image: Image.Image, regions: Any = None) -> AnalyzedImage:
        """Pair an RGB image with its importance map: `regions` if given, or else the task's."""
        if regions is not None:
            importance = regions(image.size) if callable(regions) else regions
            return AnalyzedImage(image, View.from_regions(importance), zoom=1)
        assert self.task
        zoom = image.width / self.task.seen_size(image.size)[0]
        return AnalyzedImage(image, self.task.look(image), zoom)

    def downscale_to_model(self, source: AnalyzedImage, raw: bool = False) -> AnalyzedImage:
        """Downscale to the model's resolution. A raw stream cannot crop, so it gets even sides."""
        assert self.task
        size = self.task.seen_size(source.image.size)
        return source.downscale_image(hevc.get_coded_size(size) if raw else size)

    def encode_at_quality(
        self, source: AnalyzedImage, quality: float, raw: bool = False, exif: bytes = b""
    ) -> Coded:
        """Select a QP map and encode. For every method, quality 0 and 100 give the extreme QPs."""
        extreme_qp = hevc.MIN_QP if quality > 50 else hevc.MAX_QP
        selector_weight = min(min(quality, 100 - quality) / QUALITY_RAMP_WIDTH, 1)
        selected_qps = self.select_qps(source.blocks, quality)
        qps = np.rint(extreme_qp + selector_weight * (selected_qps - extreme_qp)).astype(int)
        stream, size = hevc.encode_image(source.image, qps), source.image.size
        if raw:
            return Coded(stream, hevc.get_coded_size(size), qps, quality, is_raw=True)
        return Coded(heic.create_heic_file(stream, size, exif), size, qps, quality, is_raw=False)

    def _preserve_prediction(
        self,
        encode: _EncodeFunction,
        coded: Coded,
        source: AnalyzedImage,
        full_size: AnalyzedImage,
        max_bytes: int | None,
    ) -> Coded:
        """Raise the quality until the margin is safe, or else return the largest margin found."""
        task = self.task
        assert task
        original = full_size.view.answer
        if original is None:
            original = task.answer(full_size.image)
        target_margin = min(SAFE_LOGIT_MARGIN, task.lead(original, original) / 2)

        def compute_margin(candidate: Coded) -> float:
            images = candidate.decode_with_each_decoder()
            return min(task.lead(original, task.answer(image)) for image in images)

        qualities = np.arange(coded.quality, 100, VERIFY_QUALITY_STEP)[1:].tolist()
        attempts = [(source, quality) for quality in qualities]
        if coded.quality < 100:
            attempts.append((source, 100))
        if full_size is not source:
            attempts.append((full_size, 100))

        best, best_margin = coded, compute_margin(coded)
        for attempt in attempts:
            if best_margin >= target_margin:
                break
            candidate = encode(*attempt)
            if max_bytes and len(candidate.data) > max_bytes:
                break
            if (margin := compute_margin(candidate)) > best_margin:
                best, best_margin = candidate, margin
        return best._replace(verified=best_margin > 0)


def _encode_within_limit(
    encode: _EncodeFunction, source: AnalyzedImage, max_quality: float, max_bytes: int | None
) -> Coded | None:
    """Bisect for the highest quality that fits `max_bytes`. Return None if quality 0 does not."""
    best = encode(source, max_quality)
    if max_bytes is None or len(best.data) <= max_bytes:
        return best
    best = encode(source, 0)
    if len(best.data) > max_bytes:
        return None
    while max_quality - best.quality > 1:
        candidate = encode(source, (best.quality + max_quality) / 2)
        if len(candidate.data) > max_bytes:
            max_quality = candidate.quality
        else:
            best = candidate
    return best
