"""Writes one self-contained HTML page about one or more runs."""

import base64
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rollick.envs.source import EnvSource, bind_env_kwargs, get_registered_id
from rollick.errors import Error, require_extra, validate_number
from rollick.evaluation.objective import RETURN_KEY
from rollick.evaluation.score import Score
from rollick.files import (
    PathLike,
    read_file_prefix,
    to_path,
    validate_output,
    validate_output_suffix,
    wrap_read_errors,
    write_atomically,
)
from rollick.policy import Policy, load
from rollick.report.findings import diagnose_run, read_objective
from rollick.storage import records
from rollick.storage.records import MultiSeedRecord, RunSummary, StoredRunConfig, TaskConfig
from rollick.storage.run_directory import (
    CONFIG_FILE,
    POLICY_FILE,
    SEEDS_FILE,
    SUMMARY_FILE,
    get_task_directories,
    list_run_directories,
)
from rollick.training.config import complete_env_kwargs
from rollick.training.history import EVALUATION_PREFIX, RESERVED_COLUMNS, TRAINING_PREFIX
from rollick.training.results import describe_stop_reason
from rollick.training.seed_results import format_summary_lines

with require_extra("report"):
    import jinja2

    from rollick.report import plots
    from rollick.report.video import record_episode

REPORT_FILE = "report.html"
MAX_HEAD_BYTES = 2**14
MAX_RUNS = 200
MAX_VIDEOS = 4
MAX_VIDEO_STEPS = 1000
PHASES = "start-up", "simulator", "acting", "learning", "evaluation", "saving", "on_progress"


class PhaseTime(NamedTuple):
    color_index: int
    phase: str
    seconds: float
    fraction: float


@dataclasses.dataclass
class RunView:
    """What the template shows for one task of one run."""

    name: str
    run_index: int
    color: str
    config: StoredRunConfig
    task: TaskConfig
    summary: RunSummary
    policy: Policy | None
    is_game: bool
    score: Score | None
    stop_reason: str
    findings: list[str]
    phase_times: list[PhaseTime]
    video_url: str | None = None
    video_error: str | None = None


def write_report(
    runs: PathLike | Sequence[PathLike],
    path: PathLike,
    env: EnvSource | None = None,
    *,
    video: bool = True,
    replace: bool = False,
) -> dict[str, list[str]]:
    """Write one HTML page about these runs. It needs the extra `report`.

    Args:
        runs: A run directory, a directory of seeds, or several of these.
        path: The page to write, ending in .html.
        env: The environment to record, if it is not a registered id.
        video: Whether to embed a video of each of the best policies.
        replace: Whether to replace an existing file that is not a report of the same runs.

    Returns:
        The findings of each run, by its directory.

    Raises:
        Error: If a run cannot be read, or the page cannot be written.
    """
    path = validate_output_suffix(path, ".html", ".htm")
    run_paths: Any = runs if isinstance(runs, Sequence) and not isinstance(runs, str) else [runs]
    run_paths = [*map(to_path, run_paths)]
    is_same_report = functools.partial(_is_report_of_runs, run_paths=run_paths)
    validate_output(path, replace=replace, is_regenerated=is_same_report)
    directories = list(dict.fromkeys(itertools.chain(*map(list_run_directories, run_paths))))
    validate_number("The number of runs", len(directories), 1, MAX_RUNS, integer=True)
    tasks = [task for directory in directories for task in _list_tasks(directory)]
    validate_number(
        "The number of runs, counting each task,", len(tasks), 1, MAX_RUNS, integer=True
    )
    views = [_create_view(*task, run_index) for run_index, task in enumerate(tasks)]
    # Each task's rewards have their own units, so each gets its own plot.
    is_multi_task = len(tasks) > len(directories)
    groups: dict[str, list[RunView]] = {}
    for view in views:
        groups.setdefault(view.task.name if is_multi_task else "", []).append(view)
    if video:
        ranked = (sorted(group, key=_get_rank_key, reverse=True) for group in groups.values())
        best_first = filter(None, itertools.chain(*itertools.zip_longest(*ranked)))
        for view in itertools.islice(best_first, MAX_VIDEOS):
            stored_env = get_registered_id(view.task.env_id)
            with contextlib.suppress(Error):  # an argument that was not saved keeps its default
                kwargs = complete_env_kwargs(Path(view.name), None)
                stored_env = stored_env and bind_env_kwargs(stored_env, kwargs)
            _add_video(view, (stored_env or env) if is_multi_task else (env or stored_env))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rollick.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("page.html").render(
        runs=views,
        runs_digest=_hash_run_paths(path, run_paths),
        seed_summaries=[line for run_path in run_paths for line in _summarize_seeds(run_path)],
        returns={title: _embed_plot(plots.plot_returns, group) for title, group in groups.items()},
        metrics={
            title: _embed_plot(functools.partial(plots.plot_metrics, names=names), group)
            for title, group in groups.items()
            if (names := _list_metric_names(group))
        },
        losses=_embed_plot(plots.plot_losses, views),
    )
    write_atomically(path, page.encode(errors="replace"))
    return {view.name: view.findings for view in views}


def _hash_run_paths(page_path: Path, run_paths: list[Path]) -> str:
    """The paths are relative to the page, so that it can be moved together with its runs."""
    start = page_path.parent.resolve()
    relative_paths = {os.path.relpath(run_path.resolve(), start) for run_path in run_paths}
    return hashlib.sha256(os.fsencode("\0".join(sorted(relative_paths)))).hexdigest()


def _is_report_of_runs(page_path: Path, run_paths: list[Path]) -> bool:
    head = read_file_prefix(page_path, MAX_HEAD_BYTES).decode(errors="replace")
    if match := re.search(r'<meta name="rollick-runs" content="(\w+)">', head):
        return match[1] == _hash_run_paths(page_path, run_paths)
    # Pages of 0.7.0 have no digest, so only the one in the run's own directory is recognized.
    own_paths = [run_path.resolve() / REPORT_FILE for run_path in run_paths]
    return " · rollick</title>" in head and own_paths == [page_path.resolve()]


def _list_tasks(directory: Path) -> list[tuple[Path, StoredRunConfig, TaskConfig]]:
    config = records.read_record(directory / CONFIG_FILE, StoredRunConfig)
    with wrap_read_errors(directory / CONFIG_FILE, "Undo any changes to it."):
        pairs = zip(get_task_directories(directory, len(config.tasks)), config.tasks, strict=True)
        return [(task_directory, config, task) for task_directory, task in pairs]


def _create_view(
    directory: Path, config: StoredRunConfig, task: TaskConfig, run_index: int
) -> RunView:
    summary = records.read_run_summary(directory)
    is_game = config.agent == records.SELF_PLAY_AGENT_NAME
    policy = load(directory) if not is_game and os.path.lexists(directory / POLICY_FILE) else None
    # Several tasks log one mean entropy, which says nothing about any one of them.
    task_spec = policy.data.model.tasks[0] if policy and not config.additional_tasks else None
    with wrap_read_errors(directory / SUMMARY_FILE, "Undo any changes to it."):
        summary = _sanitize_summary(summary)
        total_seconds = sum(summary.time_spent.values())
        return RunView(
            name=str(directory),
            run_index=run_index,
            color=plots.get_color(run_index),
            config=config,
            task=task,
            summary=summary,
            policy=policy,
            is_game=is_game,
            score=Score.from_dict(summary.score) if summary.score else None,
            stop_reason=describe_stop_reason(summary.reason, summary.target),
            findings=list(diagnose_run(summary, task_spec, is_game)),
            phase_times=[
                PhaseTime(index, phase, seconds, seconds / total_seconds)
                for index, phase in enumerate(PHASES)
                if (seconds := summary.time_spent.get(phase, 0)) > total_seconds / 1000
            ],
        )


def _summarize_seeds(directory: Path) -> Iterator[str]:
    if os.path.isfile(directory / SEEDS_FILE):
        record = records.read_record(directory / SEEDS_FILE, MultiSeedRecord)
        with wrap_read_errors(directory / SEEDS_FILE, "Undo any changes to it."):
            if record.summary:
                counts = record.seed_count, len(record.discarded_seeds)
                for line in format_summary_lines(*counts, record.summary):
                    yield f"{directory}. {line}"


def _sanitize_summary(summary: RunSummary) -> RunSummary:
    """Every plotted value must be a float, whoever wrote the file."""
    required_keys = "steps", "seconds", "eval_return"
    return summary._replace(
        history=[
            {
                key: _to_plottable(row[key])
                for key in (*required_keys, *row)
                if key in required_keys or row[key] is not None
            }
            for row in summary.history
        ],
        losses=[
            {key: _to_plottable(row[key]) for key in ("steps", *row)} for row in summary.losses
        ],
        episodes=[
            tuple(map(_to_plottable, (steps, seconds, episode_return)))
            for steps, seconds, episode_return in summary.episodes
        ],
        target=summary.target and _to_plottable(summary.target),
    )


def _to_plottable(value: Any) -> float:
    """Matplotlib skips infinite values, but fails on nearly infinite ones."""
    return math.copysign(math.inf, value) if abs(value) > plots.MAX_PLOTTED_VALUE else float(value)


def _add_video(view: RunView, env: EnvSource | None) -> None:
    if view.policy is None:
        return
    if env is None:
        view.video_error = "The environment is code. Name it with --env."
        return
    try:
        data = record_episode(view.policy, env, ".webm", 0, MAX_VIDEO_STEPS)
        view.video_url = _to_data_url("video/webm", data)
    except Error as error:
        view.video_error = str(error).partition("\n")[0]


def _get_rank_key(view: RunView) -> tuple[float, ...]:
    return read_objective(view.summary).get_rank_key(view.score) if view.score else ()


def _list_metric_names(views: list[RunView]) -> list[str]:
    """Return the keys of `info`, and the recorded metrics, that the histories contain."""
    names: dict[str, None] = {}
    for view in views:
        columns = dict.fromkeys(column for row in view.summary.history for column in row)
        keys = [
            each.removeprefix(EVALUATION_PREFIX)
            for each in columns
            if each.startswith(EVALUATION_PREFIX)
        ]
        excluded = {*RESERVED_COLUMNS, *(name for row in view.summary.losses for name in row)}
        excluded |= {
            prefix + key for prefix in (EVALUATION_PREFIX, TRAINING_PREFIX) for key in keys
        }
        names |= dict.fromkeys([*keys, *(each for each in columns if each not in excluded)])
    return [name for name in names if name != RETURN_KEY]


def _embed_plot(plot: Callable[..., bytes], views: list[RunView]) -> str:
    return _to_data_url("image/svg+xml", plot({view.run_index: view.summary for view in views}))


def _to_data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
