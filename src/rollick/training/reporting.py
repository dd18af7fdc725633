"""Assembles a run's progress, summaries and result from its tasks."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rollick.agents.base import Agent
from rollick.evaluation.selection import Candidate
from rollick.networks.model import Weights
from rollick.policy import MultiTaskPolicy, Policy
from rollick.storage.records import RunSummary
from rollick.storage.run_directory import get_task_directories
from rollick.training.results import Progress, Run, StopReason
from rollick.training.task_context import TaskContext

BestCandidates = Sequence[Candidate | None]  # one for each task


def create_run_policy(
    tasks: Sequence[TaskContext], weights: Weights, candidates: BestCandidates | None = None
) -> Policy:
    """Combine each task's candidate, or else its policy with `weights`, into one policy."""
    pairs = list(zip(tasks, candidates or [None] * len(tasks), strict=True))
    policies = {task.name: _get_policy(task, weights, best) for task, best in pairs}
    if len(tasks) == 1:
        return policies.popitem()[1]
    step_counts = [(best or task.statistics).step_count for task, best in pairs]
    return MultiTaskPolicy(policies, step_counts.index(max(step_counts)))


def create_run_result(
    tasks: Sequence[TaskContext],
    weights: Weights,
    candidates: BestCandidates,
    reason: StopReason,
    agent: Agent,
    directory: Path | None,
) -> Run:
    timer, seed = tasks[0].timer, tasks[0].config.seed
    directories = get_task_directories(directory, len(tasks)) if directory else [None] * len(tasks)
    task_runs = {
        task.name: Run(
            policy=_get_policy(task, weights, best),
            last=task.create_policy(weights),
            score=best.score if best else None,
            steps=task.statistics.step_count,
            seconds=timer.elapsed_seconds,
            reason=_get_task_stop_reason(task, reason, len(tasks)),
            target=task.budget.target,
            agent=agent,
            history=list(task.history.evaluations),
            notes=task.get_result_notes(best),
            seed=seed,
            time_spent=dict(timer.seconds_by_phase),
            out=task_directory,
            is_feasible=task.is_feasible(best),
            objective=task.source.objective,
        )
        for task, best, task_directory in zip(tasks, candidates, directories, strict=True)
    }
    if len(tasks) == 1:
        return task_runs.popitem()[1]
    feasibilities = [run.is_feasible for run in task_runs.values()]
    history = [{"task": name, **row} for name, run in task_runs.items() for row in run.history]
    return Run(
        policy=create_run_policy(tasks, weights, candidates),
        last=create_run_policy(tasks, weights),
        score=None,
        steps=sum(run.steps for run in task_runs.values()),
        seconds=timer.elapsed_seconds,
        reason=reason,
        target=None,
        agent=agent,
        history=sorted(history, key=lambda row: row["steps"] or 0),
        notes=_get_prefixed_notes(task_runs),
        seed=seed,
        time_spent=dict(timer.seconds_by_phase),
        out=directory,
        tasks=task_runs,
        is_feasible=None if None in feasibilities else all(feasibilities),
        objective=tasks[0].source.objective,
    )


def create_summaries(
    tasks: Sequence[TaskContext], candidates: BestCandidates, reason: StopReason | None
) -> list[RunSummary]:
    return [
        RunSummary(
            steps=task.statistics.step_count,
            seconds=task.timer.elapsed_seconds,
            reason=reason and _get_task_stop_reason(task, reason, len(tasks)),
            target=task.budget.target,
            score=best.score.as_dict() if best else None,
            notes=list(task.get_result_notes(best) if reason else task.all_notes),
            time_spent=task.timer.seconds_by_phase,
            history=list(task.history.evaluations),
            losses=list(task.history.losses),
            episodes=list(task.statistics.logged_episodes),
            objective={
                "select_by": task.source.objective.select_by,
                "constraints": dict(task.source.objective.constraints),
                "has_eval_env": task.selector.config.has_eval_env,
            },
        )
        for task, best in zip(tasks, candidates, strict=True)
    ]


def create_progress(tasks: Sequence[TaskContext], weights: Weights) -> Progress:
    seed, seconds = tasks[0].config.seed, tasks[0].timer.elapsed_seconds
    task_progress = {
        task.name: Progress(
            seed=seed,
            steps=task.statistics.step_count,
            seconds=seconds,
            episodes=task.statistics.episode_count,
            train_return=task.statistics.mean_recent_return,
            score=task.selector.state.latest_score,
            target=task.budget.target,
            policy=task.create_policy(weights),
            notes=task.all_notes,
            select_by=task.source.objective.select_by,
        )
        for task in tasks
    }
    if len(tasks) == 1:
        return task_progress.popitem()[1]
    return Progress(
        seed=seed,
        steps=sum(progress.steps for progress in task_progress.values()),
        seconds=seconds,
        episodes=sum(progress.episodes for progress in task_progress.values()),
        train_return=None,
        score=None,
        target=None,
        policy=create_run_policy(tasks, weights),
        notes=_get_prefixed_notes(task_progress),
        tasks=task_progress,
    )


def _get_policy(task: TaskContext, weights: Weights, best: Candidate | None) -> Policy:
    return best.policy if best else task.create_policy(weights)


def _get_task_stop_reason(task: TaskContext, run_reason: StopReason, task_count: int) -> StopReason:
    """One of several tasks may reach its target, whatever ends the run."""
    return "target" if task_count > 1 and task.selector.has_reached_target else run_reason


def _get_prefixed_notes(results: Mapping[str, Run | Progress]) -> tuple[str, ...]:
    return tuple(f"{name}: {note}" for name, result in results.items() for note in result.notes)
