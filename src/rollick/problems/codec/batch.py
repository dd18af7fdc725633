"""Encoding a file or a directory. Inputs are never overwritten, and failures are per file."""

import collections
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rollick.errors import Error, validate_choice
from rollick.files import to_path, validate_output, validate_output_suffix, write_atomically
from rollick.problems.codec.coder import Coded
from rollick.problems.codec.images import list_images
from rollick.problems.codec.parallel import map_in_threads
from rollick.problems.codec.regions import RegionLookup

OUTPUT_FORMATS = "heic", "hevc"


class EncodingJob(NamedTuple):
    """One input file and its output file."""

    input_path: Path
    relative_path: Path  # of the input within its directory; the key for masks and boxes
    output_path: Path

    @property
    def is_raw(self) -> bool:
        """Whether the output is a raw HEVC stream."""
        return self.output_path.suffix.lower() == ".hevc"


def create_encoding_jobs(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    output_format: str | None = None,
) -> list[EncodingJob]:
    """Assign an output path to each input image.

    Args:
        source: An image file, or a directory whose layout the output mirrors. Images whose names
            differ only in their suffixes keep them: `a.jpg` becomes `a.jpg.heic`.
        output: A file or a directory.
        output_format: "heic" or "hevc". The default is the suffix of `output`, or else "heic".

    Raises:
        Error: If `source` is missing or has no images, or `output` does not suit it.
    """
    validate_choice("format", output_format, None, *OUTPUT_FORMATS)
    has_trailing_slash = os.fspath(output).endswith(("/", os.sep))
    source, output = to_path(source), to_path(output)
    suffix = f".{output_format or OUTPUT_FORMATS[0]}"
    if not os.path.exists(source):
        raise Error(f"There is no such file or directory as {source}.")
    if not source.is_dir():
        if has_trailing_slash or output.is_dir():
            output /= f"{source.stem}{suffix}"
        suffixes = [suffix] if output_format else [f".{name}" for name in OUTPUT_FORMATS]
        return [EncodingJob(source, Path(source.name), validate_output_suffix(output, *suffixes))]
    if output.is_file() or output.suffix.lower()[1:] in OUTPUT_FORMATS:
        raise Error(f"The input {source} is a directory, so the output {output} must be one too.")
    if output.resolve().is_relative_to(source.resolve()):
        raise Error(
            f"The output {output} is inside the input directory {source}. Choose a path outside it."
        )

    input_paths = list_images(source)
    relative_paths = [path.absolute().relative_to(source.absolute()) for path in input_paths]
    name_counts = collections.Counter(
        str(name).casefold() for path in relative_paths for name in (path, path.with_suffix(""))
    )
    jobs = []
    for input_path, relative_path in zip(input_paths, relative_paths, strict=True):
        stem = relative_path.with_suffix("")
        name = relative_path if name_counts[str(stem).casefold()] > 1 else stem
        jobs.append(EncodingJob(input_path, relative_path, output / f"{name}{suffix}"))
    return jobs


def encode_files(
    encode: Callable[..., Coded],
    jobs: list[EncodingJob],
    regions: RegionLookup | None = None,
    replace: bool = False,
    other_inputs: Iterable[Path] = (),
) -> Iterator[dict[str, Any]]:
    """Encode the jobs in parallel, and write their outputs.

    Args:
        encode: `Coder.encode`, with every option except `regions` and `raw` bound.
        jobs: From `create_encoding_jobs`.
        regions: From `read_masks` or `read_boxes`.
        replace: Whether existing outputs may be overwritten.
        other_inputs: Further files that must not be overwritten, such as masks.

    Yields:
        A JSON-serializable record for each job. It has the key `error` if the job failed.
    """
    input_paths = [*(job.input_path for job in jobs), *other_inputs]
    # An index, since comparing each output with each input would take quadratic time.
    input_by_id = {_get_file_id(path): path for path in input_paths}

    def encode_job(job: EncodingJob) -> Coded:
        same_input = input_by_id.get(_get_file_id(job.output_path))
        validate_output(job.output_path, replace=replace, inputs=[same_input])
        job_regions = functools.partial(regions, job.relative_path) if regions else None
        return encode(job.input_path, regions=job_regions, raw=job.is_raw)

    for job, coded in zip(jobs, map_in_threads(encode_job, jobs), strict=True):
        try:
            if isinstance(coded, Error):
                raise coded
            # Writing on this thread ensures that no file appears after Ctrl-C.
            write_atomically(job.output_path, coded.data)
        except Error as error:
            yield {"input": str(job.input_path), "error": str(error)}
            continue
        yield {
            "input": str(job.input_path),
            "input_bytes": job.input_path.stat().st_size,
            "out": str(job.output_path),
            "bytes": len(coded.data),
            "width": coded.size[0],
            "height": coded.size[1],
            "quality": coded.quality,
            "verified": coded.verified,
        }


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """Return the device and inode, which are the same through links and case variants."""
    if not os.path.exists(path):
        return None
    status = path.stat()
    return status.st_dev, status.st_ino
