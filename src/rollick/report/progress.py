"""Displays progress on stderr: a bar on a terminal, and occasional lines anywhere else."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator

from rollick.evaluation.evaluator import progress_logger
from rollick.evaluation.objective import RETURN_KEY, Objective
from rollick.training.results import Progress

DrawFunction = Callable[[Progress | None, str], None]

MIN_LINE_INTERVAL_SECONDS, MAX_LINE_INTERVAL_SECONDS = 2.0, 30.0
REDRAW_INTERVAL_SECONDS = 0.2
MAX_SILENT_SECONDS = 5.0  # in the command that only evaluates
MAX_DISPLAYED_METRICS = 6


@contextlib.contextmanager
def display_progress(
    name: str, steps: int | None, seconds: float | None
) -> Iterator[Callable[[Progress], None]]:
    """Yield an `on_progress` function for a run with these budgets."""
    printed_notes, seeds = set[str](), set[int]()
    next_draw_time, is_terminal = 0.0, sys.stderr.isatty()
    latest: Progress | None = None

    def draw_if_due(activity: str | None = None) -> None:
        nonlocal next_draw_time
        if time.monotonic() < next_draw_time:
            return
        elapsed_seconds = latest.seconds if latest else 0
        line_interval = min(
            max(elapsed_seconds / 4, MIN_LINE_INTERVAL_SECONDS), MAX_LINE_INTERVAL_SECONDS
        )
        next_draw_time = time.monotonic() + (
            REDRAW_INTERVAL_SECONDS if is_terminal else line_interval
        )
        parts = [
            latest and len(seeds) > 1 and f"seed {latest.seed}",
            latest and _format_summary(latest),
        ]
        draw(latest, ", ".join(str(part) for part in (*parts, activity) if part))

    def update_display(progress: Progress) -> None:
        nonlocal latest
        latest = progress
        seeds.add(progress.seed)
        for note in progress.notes:
            if note not in printed_notes:
                printed_notes.add(note)
                print(note, file=sys.stderr)
        draw_if_due()

    with (
        _open_bar(name, steps, seconds) if is_terminal else _open_line_log(name) as draw,
        forward_evaluation_progress(draw_if_due),
    ):
        yield update_display


@contextlib.contextmanager
def forward_evaluation_progress(show_message: Callable[[str], None]) -> Iterator[None]:
    """Pass on the evaluator's messages, since `on_progress` is not called during an evaluation."""

    def forward_record(record: logging.LogRecord) -> bool:
        show_message(record.getMessage())
        return False  # no handler of the program prints it again

    level = progress_logger.level
    progress_logger.setLevel(logging.INFO)
    progress_logger.addFilter(forward_record)
    try:
        yield
    finally:
        progress_logger.removeFilter(forward_record)
        progress_logger.setLevel(level)


@contextlib.contextmanager
def display_evaluation_progress() -> Iterator[None]:
    """Print occasional lines about an evaluation that takes longer than a few seconds."""
    start_time = time.monotonic()
    next_line_time = start_time + MAX_SILENT_SECONDS

    def print_if_due(message: str) -> None:
        nonlocal next_line_time
        if (now := time.monotonic()) >= next_line_time:
            next_line_time = now + MAX_SILENT_SECONDS
            print(f"{now - start_time:.0f} s, {message}", file=sys.stderr, flush=True)

    with forward_evaluation_progress(print_if_due):
        yield


def _format_summary(progress: Progress) -> str:
    parts = [f"{progress.seconds:.0f} s", f"{progress.steps:,} steps"]
    if progress.train_return is not None:
        parts.append(f"return {progress.train_return:.4g}")
    if progress.score:
        target_text = "" if progress.target is None else f" of {progress.target:g}"
        capped_text = " (capped)" if progress.score.capped else ""
        key, metrics = Objective(select_by=progress.select_by).key, progress.score.metrics
        means = {RETURN_KEY: progress.score.mean} | dict(
            list(metrics.items())[:MAX_DISPLAYED_METRICS]
        )
        for name, mean in (means | ({key: metrics[key]} if key in metrics else {})).items():
            label, suffix = ("score", capped_text) if name == RETURN_KEY else (name, "")
            parts.append(f"{label} {mean:.4g}{target_text * (name == key)}{suffix}")
    if progress.tasks:
        scores = (task.score for task in progress.tasks.values())
        texts = (f"{score.mean:.4g}" if score else "none" for score in scores)
        parts.append("scores " + " | ".join(texts))
    return ", ".join(parts)


@contextlib.contextmanager
def _open_line_log(name: str) -> Iterator[DrawFunction]:
    print(f"{name}: starting", file=sys.stderr, flush=True)
    yield lambda _, summary: print(f"{name}: {summary}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _open_bar(name: str, steps: int | None, seconds: float | None) -> Iterator[DrawFunction]:
    import rich.console
    import rich.progress

    first_score = None

    def compute_completed_fraction(progress: Progress) -> float | None:
        """By the nearest stop condition, or None if there is none to measure against."""
        nonlocal first_score
        fractions = [progress.steps / steps] if steps else []
        if seconds:
            fractions.append(progress.seconds / seconds)
        if progress.score and progress.target is not None:
            objective = Objective(select_by=progress.select_by)
            value = objective.sign * objective.get_value(progress.score)
            first_score = value if first_score is None else first_score
            if required_gain := max(0, objective.sign * progress.target - first_score):
                fractions.append(max(0, value - first_score) / required_gain)
        return max(fractions, default=None)

    with rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TextColumn("{task.fields[summary]}", markup=False),
        console=rich.console.Console(stderr=True),
        auto_refresh=False,
        transient=True,
    ) as bar:
        task_id = bar.add_task(name, total=None, summary="starting")

        def draw_bar(progress: Progress | None, summary: str) -> None:
            fraction = compute_completed_fraction(progress) if progress else None
            total = None if fraction is None else 1
            bar.update(task_id, total=total, completed=fraction, summary=summary, refresh=True)

        yield draw_bar
