"""Rate-accuracy curves of the coder and of baseline methods, on a set of images."""

import contextlib
import functools
import io
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from rollick.errors import Error, validate_choice
from rollick.problems.codec import heic, hevc, qp_selection
from rollick.problems.codec.coder import DEFAULT_QUALITY, AnalyzedImage, Coder
from rollick.problems.codec.images import read_image
from rollick.problems.codec.parallel import map_in_threads
from rollick.problems.codec.task import Task

BOOTSTRAP_SAMPLE_COUNT = 1000
MIN_IMAGES_FOR_INTERVAL = 20
MIN_ACCURACY_OVERLAP = 0.03
TIMING_NAMES = "choosing", "encoding", "encoding_whole"


def _encode_with_coder(coder: Coder, source: AnalyzedImage, quality: float) -> bytes:
    return coder.encode_at_quality(source, quality).data


def _encode_with_qps(_: Coder, source: AnalyzedImage, qps: Any) -> bytes:
    return heic.create_heic_file(hevc.encode_image(source.image, qps), source.image.size)


def _encode_with_selector(
    method: str, coder: Coder, source: AnalyzedImage, quality: float
) -> bytes:
    qps = qp_selection.resolve_qp_selector(method)(source.blocks, quality)
    return _encode_with_qps(coder, source, qps)


def _encode_with_pillow(
    image_format: str, _: Coder, source: AnalyzedImage, quality: float, **options: Any
) -> bytes:
    buffer = io.BytesIO()
    without_metadata = Image.fromarray(np.asarray(source.image))
    without_metadata.save(buffer, image_format, quality=quality, **options)
    return buffer.getvalue()


class EncodingMethod(NamedTuple):
    """One curve of a comparison."""

    encode: Callable[[Coder, AnalyzedImage, float], bytes]  # its last argument is a level
    levels: tuple[float, ...]  # qualities or QPs, in order of increasing file size
    downscales: bool = False  # to the model's input resolution


_encode_with_agent = functools.partial(_encode_with_selector, "agent")
_encode_with_rule = functools.partial(_encode_with_selector, "rule")
_encode_with_threshold = functools.partial(_encode_with_selector, "threshold")
_encode_jpeg = functools.partial(_encode_with_pillow, "JPEG", optimize=True)
_encode_avif = functools.partial(_encode_with_pillow, "AVIF", max_threads=1)

# The levels of all methods span about the same range of accuracy.
METHODS = {
    "rollick": EncodingMethod(_encode_with_coder, (30, 45, 60, 78), downscales=True),
    "keep-size": EncodingMethod(_encode_with_coder, (30, 45, 60, 78)),
    "agent": EncodingMethod(_encode_with_agent, (30, 45, 60, 78), downscales=True),
    "rule": EncodingMethod(_encode_with_rule, (10, 30, 50, 72), downscales=True),
    "uniform": EncodingMethod(_encode_with_qps, (47, 42, 36, 29)),
    "downscaled": EncodingMethod(_encode_with_qps, (44, 39, 33, 26), downscales=True),
    "threshold": EncodingMethod(_encode_with_threshold, (5, 25, 45, 68)),
    "jpeg": EncodingMethod(_encode_jpeg, (5, 10, 22, 50)),
    "avif": EncodingMethod(_encode_avif, (5, 18, 35, 55)),
    "downscaled-avif": EncodingMethod(_encode_avif, (12, 26, 44, 64), downscales=True),
}
BASELINE_METHODS = "uniform", "downscaled", "threshold", "jpeg", "avif", "downscaled-avif"


class RateAccuracyCurve(NamedTuple):
    """The measurements of one method."""

    bytes: np.ndarray  # file sizes, [image, level]
    accuracy: np.ndarray  # [image, level, judge]


class RateSaving(NamedTuple):
    """A saving in percent, with a 95% bootstrap interval if there are enough images."""

    mean: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        interval = "" if self.low is None else f" ({self.low:z.0f} to {self.high:z.0f})"
        return f"{self.mean:z.0f}%{interval}"


class Comparison(NamedTuple):
    """The rate-accuracy curves that `compare` measured."""

    curves: dict[str, RateAccuracyCurve]  # by method: `bytes` and `accuracy` of each image
    judges: list[str]  # the names of the evaluation models, in the order of the accuracy axis
    milliseconds: dict[str, float]  # median single-core times of QP selection and of encoding
    failed: list[str]  # an error message for each image that was skipped

    def compute_saving(
        self, method: str, baseline: str = "uniform", judge_index: int = 0
    ) -> RateSaving | None:
        """Compute the bytes saved at equal accuracy: the negated Bjontegaard delta rate (BD-rate).

        Args:
            method: A key of `curves`.
            baseline: The key of the method to compare with.
            judge_index: Index into `judges`.

        Returns:
            The saving, or None if the accuracy ranges of the two curves barely overlap.
        """
        curves = self.curves[method], self.curves[baseline]
        image_count = len(curves[0].bytes)
        resampled_counts = np.random.default_rng(0).multinomial(
            image_count, np.full(image_count, 1 / image_count), BOOTSTRAP_SAMPLE_COUNT
        )
        # Row 0 is the original sample, and the other rows are bootstrap samples.
        weights = np.vstack([np.ones(image_count), resampled_counts]) / image_count
        mean_curves = [
            weights @ values
            for curve in curves
            for values in (curve.bytes, curve.accuracy[..., judge_index])
        ]
        savings = np.array(list(map(compute_bd_rate_saving, *mean_curves)))
        if np.isnan(savings[0]):
            return None
        if image_count < MIN_IMAGES_FOR_INTERVAL or np.isnan(savings).mean() > 0.025:
            return RateSaving(float(savings[0]))
        low, high = np.nanpercentile(savings, [2.5, 97.5])
        return RateSaving(float(savings[0]), float(low), float(high))


def compute_bd_rate_saving(
    rates: np.ndarray,
    accuracies: np.ndarray,
    baseline_rates: np.ndarray,
    baseline_accuracies: np.ndarray,
) -> float:
    """Average the rate saving over the accuracy range that two curves share (VCEG-M33).

    The log rate is interpolated linearly, and accuracy is made non-decreasing in the rate.

    Args:
        rates: Increasing mean file sizes, [level].
        accuracies: [level].
        baseline_rates: As `rates`, for the baseline.
        baseline_accuracies: As `accuracies`, for the baseline.

    Returns:
        The saving in percent, or NaN if the overlap is below `MIN_ACCURACY_OVERLAP`.
    """
    accuracies = np.maximum.accumulate(accuracies)
    baseline_accuracies = np.maximum.accumulate(baseline_accuracies)
    low = max(accuracies[0], baseline_accuracies[0])
    high = min(accuracies[-1], baseline_accuracies[-1])
    if high - low < MIN_ACCURACY_OVERLAP:
        return np.nan
    grid = low + (high - low) * (np.arange(100) + 0.5) / 100
    log_rates = np.interp(grid, accuracies, np.log(rates))
    baseline_log_rates = np.interp(grid, baseline_accuracies, np.log(baseline_rates))
    return -100 * np.expm1((log_rates - baseline_log_rates).mean())


class _ImageMeasurement(NamedTuple):
    curves: dict[str, RateAccuracyCurve]  # by method, without the image axis
    seconds: np.ndarray  # in the order of TIMING_NAMES


class ComparisonRecorder:
    """Accumulates the measurements for `compare`, which describes the arguments."""

    def __init__(
        self,
        coder: Coder,
        judges: Mapping[str, Task] | None = None,
        methods: Iterable[str] = METHODS,
        truth: Callable[[Path], Any] | None = None,
    ):
        if not coder.task:
            raise Error("A comparison needs a model, but coder.task is None. Pass a task to Coder.")
        self._coder, self._get_label = coder, truth
        self._tasks = {"own model": coder.task, **(judges or {})}
        self._methods = list(dict.fromkeys(["uniform", *methods]))
        for method in self._methods:
            validate_choice("method", method, *METHODS)
        self.measurements: list[_ImageMeasurement] = []
        self.errors: list[str] = []

    def measure_images(
        self, paths: Sequence[Path], on_image: Callable[[], object] | None = None
    ) -> None:
        """Measure the images in parallel, and call `on_image` after each.

        After a `KeyboardInterrupt`, `create_comparison` covers the images that were finished.
        """
        with contextlib.closing(map_in_threads(self._measure_image, paths)) as results:
            for result in results:
                if isinstance(result, Error):
                    self.errors.append(str(result))
                else:
                    self.measurements.append(result)
                if on_image:
                    on_image()

    def create_comparison(self) -> Comparison:
        """Combine the measurements so far.

        Raises:
            Error: If no image was measured.
        """
        if not self.measurements:
            cause = self.errors[0] if self.errors else "photos is empty."
            raise Error(f"No image could be used. {cause}")
        curves = {}
        for method in self._methods:
            image_curves = [measurement.curves[method] for measurement in self.measurements]
            curves[method] = RateAccuracyCurve(*map(np.array, zip(*image_curves, strict=True)))
        judge_names = list(self._tasks)
        if self._get_label:
            judge_names += [f"{name}, labels" for name in self._tasks]
        seconds = np.median([measurement.seconds for measurement in self.measurements], 0)
        milliseconds = dict(zip(TIMING_NAMES, 1000 * seconds, strict=True))
        return Comparison(curves, judge_names, milliseconds, self.errors)

    def _measure_image(self, path: Path) -> _ImageMeasurement:
        coder, tasks = self._coder, list(self._tasks.values())
        image = read_image(path).image

        timestamps = [time.monotonic()]
        full_size = coder.analyze_image(image)
        downscaled = coder.downscale_to_model(full_size)
        qps = coder.select_qps(downscaled.blocks, DEFAULT_QUALITY)
        timestamps.append(time.monotonic())
        hevc.encode_image(downscaled.image, qps)
        timestamps.append(time.monotonic())
        hevc.encode_image(full_size.image, int(qps.mean()))
        timestamps.append(time.monotonic())

        reference_sets = [[full_size.view.answer, *(task.answer(image) for task in tasks[1:])]]
        if self._get_label:
            reference_sets.append([self._get_label(path)] * len(tasks))

        @functools.cache  # different methods often produce the same file
        def compute_accuracies(data: bytes) -> list[float]:
            decoded = Image.open(io.BytesIO(data)).convert("RGB")
            predictions = [task.answer(decoded) for task in tasks]
            return [
                task.accuracy(reference, prediction)
                for references in reference_sets
                for task, reference, prediction in zip(tasks, references, predictions, strict=True)
            ]

        curves = {}
        for name in self._methods:
            method = METHODS[name]
            source = downscaled if method.downscales else full_size
            files = [method.encode(coder, source, level) for level in method.levels]
            curves[name] = RateAccuracyCurve(
                bytes=np.array([len(data) for data in files], float),
                accuracy=np.array([compute_accuracies(data) for data in files], float),
            )
        return _ImageMeasurement(curves, np.diff(timestamps))


def compare(
    coder: Coder,
    photos: Sequence[Path],
    judges: Mapping[str, Task] | None = None,
    *,
    methods: Iterable[str] = METHODS,
    truth: Callable[[Path], Any] | None = None,
    on_photo: Callable[[], object] | None = None,
) -> Comparison:
    """Encode images with each method at four levels, and score the decoded images.

    Accuracy is the agreement of each evaluation model with its prediction for the original image.

    Args:
        coder: Its task is the first evaluation model.
        photos: The image files. Those that cannot be read are listed in `failed`.
        judges: Further evaluation models, by name.
        methods: The methods to compare. "uniform" is always included.
        truth: Maps a path to its ground-truth label. Each model is then also scored against that.
        on_photo: Called after each image.

    Returns:
        The curves of all methods.

    Raises:
        Error: If `coder` has no task, a method is unknown, or no image can be read.
    """
    recorder = ComparisonRecorder(coder, judges, methods, truth)
    recorder.measure_images(photos, on_photo)
    return recorder.create_comparison()
