"""The `rollick codec` commands."""

import functools
import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rollick.cli.command import EXIT_INTERRUPTED, CommandResult, wrap_command
from rollick.cli.counter import create_progress_counter
from rollick.cli.options import (
    CountType,
    compose_decorators,
    create_cluster_options,
    create_image_option,
    create_run_directory_option,
    drop_unset_options,
    plot_option,
    replace_option,
    seed_option,
)
from rollick.cli.outputs import OutputType
from rollick.errors import Error

if TYPE_CHECKING:
    from rollick.problems.codec import Comparison, Task

EXIT_PARTIAL_FAILURE = 1
QP_MAP_COUNT = 4  # images in the figure of --maps


def _parse_floats(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> list[float] | None:
    if text is None:
        return None
    return [click.FLOAT(part, parameter, context) for part in text.split(",")]


_model_options = compose_decorators(
    click.option(
        "--model",
        help="resnet18, resnet50, detr, an .onnx file, a model directory, or a Hugging Face model "
        "as OWNER/NAME@COMMIT. [default: resnet18]",
    ),
    click.option(
        "--mean",
        metavar="R,G,B",
        callback=_parse_floats,
        help="Input mean of an .onnx model. [default: ImageNet's]",
    ),
    click.option(
        "--std",
        metavar="R,G,B",
        callback=_parse_floats,
        help="Input standard deviation of an .onnx model. [default: ImageNet's]",
    ),
    click.option(
        "--side",
        type=int,
        help="Input side of a model that accepts any size. [default: 800 for DETR, or 224]",
    ),
)
_agent_option = click.option(
    "--agent",
    default="blend",
    metavar="RUN",
    help="QP selection: a trained run, or agent, rule, threshold or uniform. [default: blend]",
)


def _pop_model_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove `_model_options` from `options`, and return those that were set."""
    return drop_unset_options(
        {name: options.pop(name) for name in ("model", "mean", "std", "side")}
    )


def _load_task(options: dict[str, Any]) -> "Task":
    from rollick.problems.codec import open_task

    return open_task(**_pop_model_options(options))


@click.group()
def codec() -> None:
    """Compress images for a vision model, in standard HEVC."""


@codec.command()
@click.argument("source", metavar="IN")
@click.option(
    "-o",
    "--out",
    type=OutputType(is_deferred=True, accepts_directory=True),
    required=True,
    help="A .heic or .hevc file, or a directory.",
)
@click.option("--quality", type=float, help="From 0 to 100. [default: 70]")
@click.option("--max-bytes", type=CountType(), help="Size limit for each output file.")
@click.option("--verify", is_flag=True, help="Raise the quality until the prediction is unchanged.")
@click.option("--keep-size", is_flag=True, help="Do not downscale to the model's resolution.")
@click.option("--masks", metavar="PATH", help="Regions of interest: a mask or a directory of them.")
@click.option("--boxes", metavar="TABLE", help="Bounding boxes: file, left, top, right, bottom.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["heic", "hevc"]),
    help="Format of the files in an output directory. [default: heic]",
)
@click.option("--keep-metadata", is_flag=True, help="Copy the EXIF data, including any location.")
@replace_option
@_agent_option
@_model_options
@wrap_command
def encode(
    source: str,
    out: str,
    masks: str | None,
    boxes: str | None,
    output_format: str | None,
    replace: bool,
    agent: str,
    keep_size: bool,
    **options: Any,
) -> CommandResult:
    """Encode IN, an image or a directory. Exits with status 1 if some of its images fail."""
    from rollick.files import to_path, validate_output
    from rollick.problems.codec import Coder, read_boxes, read_masks
    from rollick.problems.codec.batch import create_encoding_jobs, encode_files
    from rollick.problems.codec.images import list_images

    if "" in (masks, boxes) or (masks and boxes):
        raise Error("Pass a non-empty path to either --masks or --boxes, not to both.")
    jobs = create_encoding_jobs(source, out, output_format)
    if not to_path(source).is_dir():  # in a directory, each image fails separately
        validate_output(jobs[0].output_path, replace=replace, inputs=[source, masks, boxes])
    regions, mask_paths = None, []
    if masks:
        regions = read_masks(masks)
        mask_paths = list_images(masks) if to_path(masks).is_dir() else [to_path(masks)]
    elif boxes:
        regions = read_boxes(boxes)
    needs_model = not regions or options["verify"]
    if not needs_model and (unused := _pop_model_options(options)):
        raise Error(
            f"With --masks or --boxes, --{next(iter(unused))} is used only by --verify. "
            "Add --verify, or omit the option."
        )
    coder = Coder(_load_task(options) if needs_model else None, agent, keep_size=keep_size)
    coder.check(**options, has_regions=bool(regions), raw=jobs[0].is_raw)

    encode_image = functools.partial(coder.encode, **options)
    records, is_interrupted = [], False
    count_image = create_progress_counter(len(jobs), "images")
    try:
        for record in encode_files(encode_image, jobs, regions, replace, mask_paths):
            records.append(record)
            count_image()
    except KeyboardInterrupt:
        is_interrupted = True
    is_single_file = bool(records) and not to_path(source).is_dir()
    if is_single_file and "error" in records[0]:
        raise Error(records[0]["error"])
    result = _format_encode_result(records, len(jobs), out, is_single_file)
    return _mark_interrupted(result) if is_interrupted else result


def _format_encode_result(
    records: list[dict[str, Any]], job_count: int, output: str, is_single_file: bool
) -> CommandResult:
    written = [record for record in records if "error" not in record]
    failed = [record for record in records if "error" in record]
    unverified = [record for record in written if record["verified"] is False]
    output_bytes = sum(record["bytes"] for record in written)
    input_bytes = sum(record["input_bytes"] for record in written)

    lines = [f"{record['input']} failed. {record['error']}" for record in failed]
    lines += [
        f"{record['out']} was written, but the model's prediction for it has changed."
        for record in unverified
    ]
    fields = {"bytes": output_bytes, "files": written, "failed": failed}
    if is_single_file:
        summary = "{width} by {height} pixels to {out}".format(**written[0])
        fields = written[0] | fields
    else:
        summary = f"{len(written):,} of {job_count:,} images to {output}"
    lines.append(f"Wrote {summary}: {output_bytes:,} bytes, from {input_bytes:,}.")
    status = EXIT_PARTIAL_FAILURE if failed or unverified else 0
    return CommandResult("\n".join(lines), fields, status)


@codec.command()
@click.argument("directory", metavar="FOLDER")
@create_run_directory_option("codec")
@click.option(
    "--crops", type=CountType(), help="Crops to measure, for at most 20 minutes. [default: 1,500]"
)
@click.option(
    "--steps", type=CountType(), help="Training steps, of one block each. [default: 600,000]"
)
@seed_option
@create_cluster_options("Measure the images on this many workers.")
@_model_options
@wrap_command
def train(directory: str, out: Path | None, **options: Any) -> CommandResult:
    """Train an agent for a model, on the images in FOLDER. They need no labels."""
    from rollick.problems import codec
    from rollick.report.progress import display_progress
    from rollick.storage.run_directory import POLICY_FILE, create_run_directory

    task, errors = _load_task(options), []
    options = drop_unset_options(options)
    with (
        create_run_directory("codec", out) as run_directory,
        display_progress("codec", options.get("steps"), None) as show_progress,
    ):
        count_image = create_progress_counter(None, "images measured")

        def record_image(error: Error | None) -> None:
            count_image()
            if error:
                errors.append(str(error))
                click.echo(f"Skipped. {error}", err=True)

        run = codec.train(
            directory,
            task,
            **options,
            out=run_directory,
            on_photo=record_image,
            on_progress=show_progress,
        )
    fields = run.as_dict() | {"policy": str(run_directory / POLICY_FILE), "failed": errors}
    usage = f"Use it with: rollick codec encode --agent {run_directory}"
    if run.reason == "interrupted":
        return _mark_interrupted(CommandResult(f"Trained for {run.steps:,} steps. {usage}", fields))
    return CommandResult(f"Trained. {usage}", fields)


@codec.command()
@click.argument("directory", metavar="FOLDER")
@click.option(
    "--photos",
    "max_images",
    type=click.IntRange(1),
    default=400,
    show_default=True,
    help="Maximum number of images.",
)
@click.option(
    "--judge", "judges", multiple=True, metavar="MODEL", help="Also evaluate with this model."
)
@click.option("--method", "methods", multiple=True, help="Measure only this. May be repeated.")
@plot_option
@create_image_option("--maps", "Plot the QP maps of some images")
@_agent_option
@_model_options
@replace_option
@wrap_command
def bench(
    directory: str,
    max_images: int,
    judges: tuple[str, ...],
    methods: tuple[str, ...],
    plot: str | None,
    maps: str | None,
    agent: str,
    replace: bool,
    **options: Any,
) -> CommandResult:
    """Compare file sizes at equal accuracy with baseline methods, on the images in FOLDER."""
    from rollick.files import to_path, validate_output
    from rollick.problems.codec import Coder, open_task, plots
    from rollick.problems.codec.comparison import METHODS, ComparisonRecorder
    from rollick.problems.codec.images import list_images
    from rollick.problems.codec.parallel import map_in_threads

    paths = list_images(directory)
    for figure_path in filter(None, (plot, maps)):
        validate_output(to_path(figure_path), replace=replace, inputs=paths)
    if len(paths) > max_images:
        paths = [paths[i * len(paths) // max_images] for i in range(max_images)]
    coder = Coder(_load_task(options), agent)
    judge_tasks = {name: open_task(name) for name in judges}
    recorder = ComparisonRecorder(coder, judge_tasks, methods or METHODS)
    is_interrupted = False
    try:
        recorder.measure_images(paths, on_image=create_progress_counter(len(paths), "images"))
    except KeyboardInterrupt:
        if not recorder.measurements:
            raise
        is_interrupted = True
    comparison = recorder.create_comparison()
    try:
        if plot:
            plots.plot_curves(comparison, plot, replace=replace)
        if maps and not is_interrupted:  # the maps need further encoding
            results = map_in_threads(coder.encode, paths)
            coded_images = (result for result in results if not isinstance(result, Error))
            plots.plot_qp_maps(
                list(itertools.islice(coded_images, QP_MAP_COUNT)), maps, replace=replace
            )
    except KeyboardInterrupt:
        is_interrupted = True
    result = _format_bench_result(comparison)
    return _mark_interrupted(result) if is_interrupted else result


def _mark_interrupted(result: CommandResult) -> CommandResult:
    fields = result.fields | {"reason": "interrupted"}
    return CommandResult(f"Interrupted.\n{result.text}", fields, EXIT_INTERRUPTED)


def _format_bench_result(comparison: "Comparison") -> CommandResult:
    judges, image_count = comparison.judges, len(comparison.curves["uniform"].bytes)
    lines = [
        *comparison.failed,
        f"Bytes saved against uniform QP on {image_count:,} images, with 95% intervals:",
        f"{'':16}" + "".join(f"{judge:>24}" for judge in judges),
    ]
    method_fields = {}
    for method, curve in comparison.curves.items():
        savings = {
            judge: comparison.compute_saving(method, judge_index=index)
            for index, judge in enumerate(judges)
        }
        method_fields[method] = {
            "bytes": curve.bytes.mean(0).tolist(),
            "accuracy": dict(zip(judges, curve.accuracy.mean(0).T.tolist(), strict=True)),
            "saving": {judge: saving and saving._asdict() for judge, saving in savings.items()},
        }
        cells = (f"{saving or 'no overlap'!s:>24}" for saving in savings.values())
        lines.append(f"{method:16}" + "".join(cells))
    milliseconds = comparison.milliseconds
    lines.append(
        f"Selecting a QP map takes {milliseconds['choosing']:.0f} ms, "
        f"and x265 {milliseconds['encoding']:.0f} ms."
    )
    fields = {
        "photos": image_count,
        "methods": method_fields,
        "milliseconds": milliseconds,
        "failed": comparison.failed,
    }
    return CommandResult("\n".join(lines), fields)
