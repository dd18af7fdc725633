"""The runner that alternates collection and learning in a Python loop."""

import concurrent.futures
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rollick.agents.base import Metrics, State
from rollick.agents.common.update import notify_on_dispatch
from rollick.training.online_run import OnlineRun
from rollick.training.runners.base import Runner
from rollick.training.runners.offline import fit_dataset

PendingUpdate = concurrent.futures.Future[tuple[State, Metrics]]


class HostRunner(Runner[OnlineRun]):
    """An iteration collects one rollout for each task, and learns from them.

    If the agent and a collector allow overlap, rollout n is collected while a learner thread
    learns from rollout n - 1. The two synchronize in every iteration, so the results never depend
    on timing.
    """

    def __init__(self) -> None:
        super().__init__()
        self._learner_thread = self.enter_context(
            concurrent.futures.ThreadPoolExecutor(1, "rollick-learner")
        )
        self._has_precompiled = False

    def run_iterations(self, runs: Sequence[OnlineRun]) -> Sequence[OnlineRun]:
        for run in runs:
            with run.record_failure():
                self._run_iteration(run)
        return runs

    def run_final_updates(self, run: OnlineRun) -> Iterator[None]:
        return fit_dataset(run)

    def _run_iteration(self, run: OnlineRun) -> None:
        is_overlapped = run.agent.collection.allows_overlap and any(
            task.collector.supports_overlap for task in run.tasks
        )
        if run.is_resuming:  # the checkpoint contains this iteration's rollouts
            run.is_resuming = False
        elif run.snapshot is None:
            pending_update = self._submit_precompilation(run)
            run.evaluate_pretrained_policy()
            if not run.stop_reason:
                self._collect_rollouts(run, pending_update)
        else:
            pending_update = None
            if is_overlapped:
                model, rollouts = run.get_model_at(run.step_count), run.get_snapshot_rollouts()
                pending_update = self._submit_update(run.learn_rollouts, model, rollouts)
            run.timer.record_phase("learning")
            self._collect_rollouts(run, pending_update)
        if run.stop_reason:
            return
        # Before learning, which writes to the replay buffer that the snapshot refers to.
        run.save_checkpoint_if_due()
        if not is_overlapped and (rollouts := run.get_snapshot_rollouts()):
            run.apply_update(*run.learn_rollouts(run.get_model_at(run.step_count), rollouts))
        run.record_losses()

    def _collect_rollouts(self, run: OnlineRun, pending_update: PendingUpdate | None) -> None:
        weights = run.state.weights
        rollouts = run.map_tasks(lambda task: task.collect_rollout(weights))
        if pending_update:
            run.apply_update(*pending_update.result())
        if any(rollout is None for rollout in rollouts):
            run.stop_reason = run.get_budget_stop_reason()
        else:
            run.take_snapshot(rollouts, may_evaluate=bool(run.metrics))

    def _submit_precompilation(self, run: OnlineRun) -> PendingUpdate | None:
        """Compile the update while the first rollout is collected."""
        if self._has_precompiled:
            return None
        self._has_precompiled, model = True, run.get_model_at(1)

        def precompile_update() -> tuple[State, Metrics]:
            run.agent.precompile_update(model, run.create_example_rollouts())
            return run.state, {}

        return self._submit_update(precompile_update)

    def _submit_update(self, function: Callable[..., Any], *arguments: Any) -> PendingUpdate:
        """Return once the learner has entered XLA: until then it competes for the GIL."""
        has_dispatched = threading.Event()
        with notify_on_dispatch(has_dispatched):
            pending_update = self._learner_thread.submit(function, *arguments)
            pending_update.add_done_callback(lambda _: has_dispatched.set())
            has_dispatched.wait()
        return pending_update
