"""One seed's run of an agent on a list of tasks."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from rollick.agents.base import Agent, Metrics, Rollouts, State, TaskGoalFunctions
from rollick.collection.collector import CollectorConfig
from rollick.collection.validation import validate_finite_weights
from rollick.errors import Error
from rollick.evaluation.evaluator import EvaluationTimeout
from rollick.networks.model import Model, Weights
from rollick.storage.records import RunSummary
from rollick.timer import PhaseTimer
from rollick.training import reporting
from rollick.training.callbacks import Command
from rollick.training.config import RunConfig
from rollick.training.hyperparameters import VariableSettings, remove_schedules
from rollick.training.reporting import BestCandidates
from rollick.training.results import Progress, Run, StopReason
from rollick.training.run_context import RunContext
from rollick.training.run_writer import RunWriter
from rollick.training.stopping import StopConditions
from rollick.training.task_context import TaskContext
from rollick.training.task_sources import TaskSource, prefix_task_errors

if TYPE_CHECKING:
    from rollick.training.tracking import MlflowTracker

Task = TypeVar("Task", bound=TaskContext)
Result = TypeVar("Result")


class AgentRun(RunContext, Generic[Task]):
    """Contains the agent's state, and a context for each task. A single task is a list of one."""

    def __init__(
        self,
        create_task: Callable[[TaskSource, CollectorConfig, StopConditions, PhaseTimer], Task],
        sources: Sequence[TaskSource],
        agent: Agent,
        config: RunConfig,
        timer: PhaseTimer,
        writer: RunWriter | None,
    ):
        super().__init__(config, timer, writer)
        configured_agent, agent = agent, remove_schedules(agent)
        self.agent, pretrained = agent, config.pretrained
        self.tracker: MlflowTracker | None = None
        self.model = agent.model(tuple(source.env_spec.task_spec for source in sources))
        self.frozen_step_count = pretrained.frozen_step_count if pretrained else 0
        collection = agent.collection.equalize_rollout_sizes(
            [source.config.env_count for source in sources]
        )
        self.tasks: list[Task] = []
        for index, source in enumerate(sources):
            collector_config = CollectorConfig(
                env_spec=source.env_spec,
                model=self.model.select_task(index),
                task_index=index,
                collection=collection,
                env_indices=range(source.config.env_count),
                seed=config.seed,
                schedule_offset_steps=pretrained.schedule_offset_steps if pretrained else 0,
            )
            stop_conditions = config.stop_conditions.select_task(index, len(sources))
            with prefix_task_errors(source.config.name, len(sources)):
                self.tasks.append(create_task(source, collector_config, stop_conditions, timer))

        state = agent.init(self.model, self.create_example_rollouts(), config.seed)
        if pretrained:
            state = pretrained.initialize_state(agent, self.model, state, sources)
        state = agent.apply_constraints(state, [each.objective.constraints for each in sources])
        goal_functions = (each.env_handle and each.env_handle.goal_functions for each in sources)
        self.state = state._replace(goal_functions=TaskGoalFunctions(goal_functions))
        self.metrics: Metrics = {}  # empty until the first update
        self.variable_settings = VariableSettings.from_agent(configured_agent, self.state)
        self.apply_variable_settings()

    @property
    def step_count(self) -> int:
        return sum(task.statistics.step_count for task in self.tasks)

    def map_tasks(self, function: Callable[..., Result], *columns: Sequence[Any]) -> list[Result]:
        """Call `function` with each task and its entry of each column. Errors name the task."""
        results = []
        for task, *arguments in zip(self.tasks, *columns, strict=True):
            with prefix_task_errors(task.name, len(self.tasks)):
                results.append(function(task, *arguments))
        return results

    def create_example_rollouts(self) -> Rollouts:
        return tuple(task.create_example_rollout() for task in self.tasks)

    def get_model_at(self, step_count: int) -> Model:
        """Return the model for learning at `step_count`, at which shared layers may be frozen."""
        return self.model._replace(is_frozen=step_count <= self.frozen_step_count)

    def learn_rollouts(self, model: Model, rollouts: Rollouts) -> tuple[State, Metrics]:
        """Return the arguments of `apply_update`. It may run in the learner thread."""
        state, metrics = self.agent.learn(model, self.state, rollouts)
        validate_finite_weights(state.weights)
        return state, metrics or self.metrics

    def apply_update(self, state: State, metrics: Metrics) -> None:
        self.timer.record_phase("learning" if self.metrics else "start-up")
        self.state, self.metrics = state, metrics

    def apply_variable_settings(self) -> None:
        """Give the agent's state the values of the schedules and overrides at this step count."""
        if values := self.variable_settings.compute_values(self.step_count):
            names = self.agent.exploration_settings
            self._set_exploration({name: values.pop(name) for name in names if name in values})
            if values:
                self.state = self.state.replace_hyperparameters(**values)

    def apply_command(self, command: Command) -> dict[str, Any]:
        arguments, index = command.arguments, command.task_index
        tasks = self.tasks if index is None else self.tasks[index : index + 1]
        if command.name == "record_metric":
            for task in tasks:
                task.record_metric(**arguments)
            name = arguments["name"]
            return {"name": str(name), "value": tasks[0].history.recorded_metrics[name]}
        if command.name == "request_stop":
            return super().apply_command(command)
        if self.stop_reason:
            raise Error(f"{command.name} has no effect while a dataset is being fitted.")
        if command.name == "set_hyperparameters":
            self.variable_settings = self.variable_settings.add_overrides(
                arguments, len(self.tasks)
            )
            self.apply_variable_settings()
            return self.variable_settings.get_plain_values(arguments)
        for task in tasks:
            with prefix_task_errors(task.name, len(self.tasks)):
                self._set_env_attributes(task, arguments)
        return arguments

    def resolve_settings(self) -> dict[str, Any]:
        """Return the current value of each setting that is None, and that the agent chooses."""
        resolved = {}
        for name, values in self.agent.resolve_settings(self.model, self.state).items():
            if values is not None and getattr(self.agent, name, 0) is None:
                entries = np.ravel(values).tolist()  # one for each task, or one for all
                resolved[name] = entries[0] if len(set(entries)) == 1 else entries
        return resolved

    def record_losses(self) -> None:
        for task in self.tasks:
            task.history = task.history.add_losses(task.statistics.step_count, self.metrics)

    def evaluate_if_due(self) -> None:
        if any(task.is_evaluation_due for task in self.tasks):
            weights, metrics = self.get_policy_weights(), self.metrics
            has_new_rows = self.map_tasks(
                lambda task: task.is_evaluation_due and task.evaluate_weights(weights, metrics)
            )
            self.timer.record_phase("evaluation")
            if any(has_new_rows) and self.get_score_stop_reason() != "target":
                self.write_results()

    def get_score_stop_reason(self) -> StopReason | None:
        remaining_tasks = [task for task in self.tasks if not task.selector.has_reached_target]
        if not remaining_tasks:
            return "target"
        return "plateau" if all(task.has_plateaued for task in remaining_tasks) else None

    def get_budget_stop_reason(self) -> StopReason:
        """Return which limit ended collection."""
        is_late = time.monotonic() > self.tasks[0].collection_budget.deadline
        return "seconds" if is_late else "steps"

    def get_policy_weights(self) -> Weights:
        return self.agent.get_policy_weights(self.model, self.state)

    def get_progress(self) -> Progress:
        return reporting.create_progress(self.tasks, self.get_policy_weights())

    def add_resume_warning(self, warning: str) -> None:
        for task in self.tasks:
            task.history = task.history.add_resume_warning(warning)

    def write_results(self) -> None:
        if not (self.writer or self.tracker) or self._is_behind_saved_results():
            return
        candidates = [task.selector.best for task in self.tasks]
        policy = None
        if any(candidates):
            policy = reporting.create_run_policy(self.tasks, self.get_policy_weights(), candidates)
        self._write_summaries(reporting.create_summaries(self.tasks, candidates, None), policy)
        self.timer.record_phase("saving")

    def finish_run(self, reason: StopReason) -> Run:
        if not self.metrics and reason != "target":
            self._add_note("The run ended before its first update. Give it a larger budget.")
        try:
            self.map_tasks(
                lambda task: task.run_final_evaluation(self.get_policy_weights(), self.metrics)
            )
            candidates = [task.selector.best for task in self.tasks]
        except EvaluationTimeout:
            self._add_note("There was no time left to evaluate the last policy.")
            candidates = self._get_current_candidates()
            if self._is_behind_saved_results():
                return self._create_result(candidates, reason, is_saved=True)
        self.timer.record_phase("evaluation")
        return self._save_result(candidates, reason)

    def abort_run(self, reason: StopReason) -> Run:
        candidates = self._get_current_candidates()
        if self._is_behind_saved_results():
            return self._create_result(candidates, reason, is_saved=True)
        # An environment that fails at once leaves the directory free for another attempt.
        if reason == "interrupted" or all(task.has_collected_steps for task in self.tasks):
            # The exception that is propagating matters more than one in saving.
            try:
                self.save_checkpoint()
            except Error as error:
                self._add_note(f"No last checkpoint was saved. {error}")
            with contextlib.suppress(Error):
                return self._save_result(candidates, reason)
        return self._create_result(candidates, reason, is_saved=False)

    def _set_exploration(self, settings: dict[str, Any]) -> None:
        """Apply `Agent.exploration_settings` to the collectors, if there are any."""

    def _set_env_attributes(self, task: Task, attributes: dict[str, Any]) -> None:
        raise Error("set_env_attributes has no meaning for a log, since nothing is collected.")

    def _write_summaries(self, summaries: Sequence[RunSummary], policy: Any) -> None:
        if self.writer:
            self.writer.write_results(summaries, policy)
            if summaries[0].reason:
                self.writer.update_automatic_settings(self.resolve_settings())
        if self.tracker:
            self.tracker.log_results(summaries, self.writer.directory if self.writer else None)

    def _get_current_candidates(self) -> list[Any]:
        return [task.selector.get_best_unless_outdated() for task in self.tasks]

    def _add_note(self, note: str) -> None:
        for task in self.tasks:
            task.notes += (note,)

    def _is_behind_saved_results(self) -> bool:
        """A resumed run leaves its directory's results unchanged until it has passed them."""
        return self.writer is not None and 0 < self.writer.saved_step_count >= self.step_count

    def _save_result(self, candidates: BestCandidates, reason: StopReason) -> Run:
        if self.writer or self.tracker:
            policy = reporting.create_run_policy(self.tasks, self.get_policy_weights(), candidates)
            self._write_summaries(
                reporting.create_summaries(self.tasks, candidates, reason), policy
            )
        return self._create_result(candidates, reason, is_saved=True)

    def _create_result(self, candidates: BestCandidates, reason: StopReason, is_saved: bool) -> Run:
        if self.tracker:
            self.tracker.end_run(reason)
            if self.tracker.failure:
                self._add_note(self.tracker.failure)
        directory = self.writer.directory if self.writer and is_saved else None
        agent = self.variable_settings.agent
        result = reporting.create_run_result(
            self.tasks, self.get_policy_weights(), candidates, reason, agent, directory
        )
        name = self.config.get_run_name([task.name for task in self.tasks], agent)
        return dataclasses.replace(result, name=name)
