"""What a run keeps for each task: its source of transitions, evaluations and history."""

import abc
import contextlib
import dataclasses
from typing import Any, NamedTuple

from rollick.agents.base import Metrics
from rollick.collection.collector import (
    Collector,
    CollectorConfig,
    CollectorSnapshot,
    add_exploration_flags,
)
from rollick.collection.episode_statistics import EpisodeStatistics
from rollick.collection.host import HostCollector
from rollick.envs.pools.base import EnvPool
from rollick.envs.protocol import CompiledEnvHandle
from rollick.envs.spec import EnvSpec
from rollick.errors import Error
from rollick.evaluation.context import SelectorConfig
from rollick.evaluation.evaluator import EvaluationTimeout, Evaluator
from rollick.evaluation.score import Score
from rollick.evaluation.selection import PolicySelector
from rollick.evaluation.selection_state import Candidate, SelectionState
from rollick.networks.model import Weights
from rollick.policy import Policy
from rollick.spaces.matching import validate_same_spaces
from rollick.storage import tensor_file
from rollick.storage.policy_file import PolicyData, deserialize_spaces, serialize_spaces
from rollick.storage.stored_keys import from_stored_fields, to_stored_fields
from rollick.storage.tensor_file import Arrays, Header
from rollick.timer import PhaseTimer
from rollick.training.history import TrainingHistory, convert_to_floats, create_metric_columns
from rollick.training.stopping import StopConditions, TaskBudget
from rollick.training.task_sources import TaskSource
from rollick.types import Transition


class TaskContext(abc.ABC):
    def __init__(
        self,
        source: TaskSource,
        config: CollectorConfig,
        stop_conditions: StopConditions,
        timer: PhaseTimer,
        statistics: EpisodeStatistics,
    ):
        """`stop_conditions` are this task's share of the run's."""
        self.source, self.config, self.stop_conditions = source, config, stop_conditions
        self.timer, self.statistics, self.history = timer, statistics, TrainingHistory()
        self.is_evaluation_due = False
        env_handle = source.env_handle
        self.notes = env_handle.notes if env_handle else ()
        env_indices = env_handle.evaluation_env_indices if env_handle else range(0)
        selector_config = SelectorConfig(
            objective=source.objective,
            shares_training_envs=env_indices == config.env_indices and not source.eval_env_handle,
            has_eval_env=source.eval_env_handle is not None,
            is_off_policy=config.collection.allows_overlap,
        )
        env_spec = source.env_spec
        if source.eval_env_handle:
            env_handle = source.eval_env_handle
            env_spec, env_indices = env_handle.pool.spec, env_handle.training_env_indices
            self.notes += tuple(f"eval_env: {note}" for note in env_handle.notes)
        elif env_handle:  # a dataset's spec does not say which keys of `info` are read
            env_spec = env_spec._replace(info=env_handle.pool.spec.info)
        evaluator = Evaluator(
            env_spec,
            env_handle.pool if env_handle else None,
            env_indices,
            config.seed,
            # As in training, so that both run the same compiled function.
            chunk_length=config.collection.get_rollout_length(len(config.env_indices)),
        )
        self.selector = PolicySelector(evaluator, statistics, selector_config)
        self.update_budget()

    @abc.abstractmethod
    def create_example_rollout(self) -> Transition: ...

    @abc.abstractmethod
    def _select_final_policy(self, last_policy: Policy) -> Score | None: ...

    @property
    def name(self) -> str:
        return self.source.config.name

    @property
    def has_collected_steps(self) -> bool:
        return self.statistics.step_count > 0

    @property
    def has_plateaued(self) -> bool:
        return self.selector.has_plateaued

    @property
    def all_notes(self) -> tuple[str, ...]:
        return self.history.resume_warnings + self.notes

    def update_budget(self) -> None:
        """Compute the deadlines from the timer's start time."""
        self.budget = TaskBudget.from_stop_conditions(
            self.stop_conditions, self.timer.start_time, self.source.default_target
        )
        self.collection_budget = self.budget.limit_to_dataset(self.config.collection.dataset_size)
        self.selector.target, self.selector.patience = self.budget.target, self.budget.patience
        self.selector.evaluator = dataclasses.replace(
            self.selector.evaluator, deadline=self.budget.evaluation_deadline
        )

    def create_policy(self, weights: Weights) -> Policy:
        """Return this task's policy, from the weights of all tasks."""
        spec = self.source.env_spec
        mask_source = "observation" if spec.mask_source == "observation" else "caller"
        data = PolicyData(
            spec.obs_codec,
            spec.action_codec,
            self.config.model,
            weights.select_task(self.config.task_index),
            env_id=self.source.config.env_id,
            mask_source=spec.mask_source and mask_source,
        )
        return Policy(data)

    def is_feasible(self, candidate: Candidate | None) -> bool | None:
        """Return whether `candidate` is known to meet the constraints, or None without any."""
        objective = self.source.objective
        if not objective.constraints:
            return None
        return candidate is not None and objective.is_feasible(candidate.score)

    def get_result_notes(self, candidate: Candidate | None) -> tuple[str, ...]:
        """Return the notes of a finished run that keeps `candidate`."""
        if not candidate or self.is_feasible(candidate) is not False:
            return self.all_notes
        violations = self.source.objective.describe_violations(candidate.score)
        return *self.all_notes, (
            f"No policy was feasible. The one kept violates the constraints least: {violations}."
        )

    def record_metric(self, name: Any, value: Any) -> None:
        """Add a callback's metric to the history from this step on. Raise `Error` if invalid."""
        self.history = self.history.add_recorded_metric(name, value, self.statistics.step_count)

    def evaluate_weights(self, weights: Weights, metrics: Metrics) -> bool:
        """Run the evaluation that is due, and return whether it added a row to the history."""
        with contextlib.suppress(EvaluationTimeout):
            if score := self.selector.evaluate_candidate(self.create_policy(weights)):
                self._record_evaluation(score, metrics)
                return True
        return False

    def run_final_evaluation(self, weights: Weights, metrics: Metrics) -> None:
        """Select the policy to keep.

        Raises:
            EvaluationTimeout: If the evaluation deadline passes.
        """
        if self.selector.has_reached_target:
            return
        if not self.selector.evaluator.env_indices:
            self.notes += ("The policy has no score, since no environment was given.",)
            return
        if score := self._select_final_policy(self.create_policy(weights)):
            self._record_evaluation(score, metrics)
        # A run with no update has its own note.
        if metrics and (note := self.selector.describe_failure_to_learn()):
            self.notes += (note,)

    def _record_evaluation(self, score: Score, metrics: Metrics) -> None:
        row = self.statistics.create_history_row(self.timer.elapsed_seconds, score.mean)
        row |= create_metric_columns(score, self.statistics.mean_recent_metrics)
        row |= convert_to_floats(metrics) | dict(self.history.recorded_metrics)
        self.history = self.history.add_evaluation(row)


class OfflineTaskContext(TaskContext):
    """A task whose transitions come from a dataset. An environment, if any, only scores it."""

    def __init__(
        self,
        source: TaskSource,
        config: CollectorConfig,
        stop_conditions: StopConditions,
        timer: PhaseTimer,
    ):
        super().__init__(source, config, stop_conditions, timer, EpisodeStatistics())

    def create_example_rollout(self) -> Transition:
        assert self.source.dataset is not None
        return self.source.dataset

    def consume_dataset(self) -> Transition:
        """Count the dataset's transitions as steps, and return them as one rollout."""
        dataset = self.create_example_rollout()
        self.statistics.step_count = dataset.reward.size
        return dataset._replace(task_index=dataset.task_index + self.config.task_index)

    def _select_final_policy(self, last_policy: Policy) -> Score | None:
        return self.selector.evaluate_only_candidate(last_policy)


class TaskSnapshot(NamedTuple):
    """One task's part of a `TrainingSnapshot`."""

    env_spec: EnvSpec
    rollout: Transition | None  # None if a compiled loop has already learned from it
    is_evaluation_due: bool
    collector: CollectorSnapshot
    selection: SelectionState
    history: TrainingHistory

    def save_state(self) -> tuple[Header, Arrays]:
        """Return what `OnlineTaskContext.load_state` takes."""
        spec, rollout = self.env_spec, self.rollout and self.rollout._replace(is_exploratory=None)
        arrays = tensor_file.flatten_tree(rollout, "rollout.")
        header = {
            **serialize_spaces(spec.obs_codec, spec.action_codec, arrays),
            "episode_limit": spec.episode_limit,
            "evaluation_due": self.is_evaluation_due,
            "log": to_stored_fields(self.history),
        }
        for component in self.collector, self.selection:
            component_header, component_arrays = component.save_state()
            header |= component_header
            arrays |= component_arrays
        return header, arrays


class OnlineTaskContext(TaskContext):
    """A task whose transitions are collected from an environment."""

    def __init__(
        self,
        source: TaskSource,
        config: CollectorConfig,
        stop_conditions: StopConditions,
        timer: PhaseTimer,
    ):
        self.collector = _create_collector(source, config, timer)
        super().__init__(source, config, stop_conditions, timer, self.collector.statistics)

    @property
    def training_pool(self) -> EnvPool | CompiledEnvHandle:
        assert self.source.env_handle
        return self.source.env_handle.pool

    @property
    def has_collected_steps(self) -> bool:
        return self.collector.has_collected_steps

    def create_example_rollout(self) -> Transition:
        return self.collector.create_example_rollout()

    def collect_rollout(self, weights: Weights) -> Transition | None:
        rollout = self.collector.collect_rollout(
            weights.select_task(self.config.task_index).actor_weights,
            self.collection_budget.max_steps,
            self.collection_budget.deadline,
        )
        pool_notes = getattr(self.training_pool, "notes", ())
        self.notes += tuple(note for note in pool_notes if note not in self.notes)
        return rollout

    def schedule_evaluation(self, rollout: Transition | None, may_evaluate: bool) -> None:
        """Decide whether an evaluation follows `rollout`, the latest."""
        self.is_evaluation_due = may_evaluate and self.selector.is_evaluation_due()
        if rollout and self.is_evaluation_due and self.selector.config.shares_training_envs:
            self.collector.truncate_episodes(rollout)

    def get_snapshot(self, rollout: Transition | None) -> TaskSnapshot:
        return TaskSnapshot(
            self.source.env_spec,
            rollout,
            self.is_evaluation_due,
            self.collector.get_snapshot(),
            self.selector.state,
            self.history,
        )

    def validate_stored_env(self, header: Header, arrays: Arrays) -> None:
        """Raise `Error` unless the checkpoint's spaces and episode limit are the environment's."""
        spec = self.source.env_spec
        stored = EnvSpec(*deserialize_spaces(header, arrays), header["episode_limit"], None)
        validate_same_spaces(stored, spec, "the run", "this environment")
        if stored.episode_limit != spec.episode_limit:
            raise Error(
                f"The episode limit is {stored.episode_limit} for the run, but "
                f"{spec.episode_limit} for this environment. Use one environment throughout."
            )

    def load_state(self, header: Header, arrays: Arrays, weights: Weights) -> Transition | None:
        """Invert `TaskSnapshot.save_state`, and return its rollout. `weights` is a template."""
        self.collector.load_state(header, arrays)
        template_data = self.create_policy(weights).data
        self.selector.state = self.selector.state.load_state(header, arrays, template_data)
        self.history = TrainingHistory.from_lists(
            *from_stored_fields(TrainingHistory, {"recorded_metrics": {}} | header["log"])
        )
        self.is_evaluation_due = bool(header["evaluation_due"])
        is_compiled = isinstance(self.training_pool, CompiledEnvHandle)
        if is_compiled and not tensor_file.select_prefix("rollout.", arrays):
            return None
        template = self.create_example_rollout()._replace(is_exploratory=None)
        rollout = tensor_file.restore_checkpoint_tree(template, arrays, "rollout.")
        return add_exploration_flags(self.config.model, rollout)

    def restore_episodes(self, rollout: Transition | None) -> None:
        """Bring the environments to the loaded state, or else begin new episodes."""
        if rollout and (cause := self.collector.restore_episodes()):
            self.collector.truncate_episodes(rollout)
            self.history = self.history.add_resume_warning(
                f"Resumed at step {self.statistics.step_count:,} with new episodes: {cause}."
            )

    def _select_final_policy(self, last_policy: Policy) -> Score | None:
        return self.selector.select_final_policy(last_policy)


def _create_collector(source: TaskSource, config: CollectorConfig, timer: PhaseTimer) -> Collector:
    """The imports are local so that a run loads only the collector that it uses."""
    assert source.env_handle
    pool = source.env_handle.pool
    if isinstance(pool, CompiledEnvHandle):
        from rollick.collection.device import DeviceCollector

        return DeviceCollector(pool, config, timer)
    if pool.is_remote:
        from rollick.collection.remote import RemoteCollector

        return RemoteCollector(pool, config, timer)
    return HostCollector(pool, config, timer)
