"""The runner that learns from a fixed dataset."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from rollick.collection.validation import validate_finite_weights
from rollick.training.agent_run import AgentRun
from rollick.training.runners.base import Runner
from rollick.training.task_context import OfflineTaskContext

OfflineRun = AgentRun[OfflineTaskContext]


class OfflineRunner(Runner[OfflineRun]):
    """Fills the replay buffer once from each task's dataset, and then only samples and updates."""

    def run_iterations(self, runs: Sequence[OfflineRun]) -> Sequence[OfflineRun]:
        for run in runs:
            if run.step_count:
                run.stop_reason = run.get_budget_stop_reason()
                continue
            datasets = tuple(task.consume_dataset() for task in run.tasks)
            run.apply_update(*run.learn_rollouts(run.get_model_at(run.step_count), datasets))
            run.record_losses()
        return runs

    def run_final_updates(self, run: OfflineRun) -> Iterator[None]:
        return fit_dataset(run)


def fit_dataset(run: AgentRun[Any]) -> Iterator[None]:
    """Run the agent's `fit_dataset` on its replay buffer, until it ends or the deadline passes."""
    for state, metrics in run.agent.fit_dataset(run.get_model_at(1), run.state):
        validate_finite_weights(state.weights)
        run.apply_update(state, metrics)
        run.stop_reason = "fitted"
        yield
        if time.monotonic() > run.tasks[0].budget.deadline:
            run.stop_reason = "seconds"
            break
    if run.agent.collection.dataset_size:
        run.record_losses()
