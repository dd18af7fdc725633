"""A run that collects from environments, and the snapshots from which it resumes."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from rollick.agents.base import Agent, Metrics, Rollouts, State
from rollick.agents.checkpoint import load_agent_state, save_agent_state
from rollick.storage import tensor_file
from rollick.storage.checkpoint import CheckpointFile
from rollick.storage.tensor_file import Header
from rollick.timer import PhaseTimer
from rollick.training.agent_run import AgentRun
from rollick.training.callbacks import CommandLog
from rollick.training.config import RunConfig
from rollick.training.history import convert_to_floats
from rollick.training.hyperparameters import VariableSettings
from rollick.training.run_context import CheckpointContents
from rollick.training.run_writer import RunWriter
from rollick.training.task_context import OnlineTaskContext, TaskSnapshot
from rollick.training.task_sources import TaskSource
from rollick.types import Transition


class TrainingSnapshot(NamedTuple):
    """A run just after its rollouts were collected, before any use was made of them.

    It only refers to values that are never modified, so it costs microseconds and stays valid
    wherever the run is stopped. A resumed run repeats whatever followed it.
    """

    agent_state: State
    metrics: Metrics
    tasks: Sequence[TaskSnapshot]
    variable_settings: VariableSettings


class OnlineRun(AgentRun[OnlineTaskContext]):
    def __init__(
        self,
        sources: Sequence[TaskSource],
        agent: Agent,
        config: RunConfig,
        timer: PhaseTimer,
        writer: RunWriter | None,
        changed_settings: Collection[str] = (),
    ):
        """`changed_settings` are those of a resumed run that replace any callback's values."""
        self._changed_settings = changed_settings
        super().__init__(OnlineTaskContext, sources, agent, config, timer, writer)
        self.snapshot: TrainingSnapshot | None = None
        self._has_evaluated_pretrained_policy = False

    def evaluate_pretrained_policy(self) -> None:
        """Evaluate a warm start once, before training, which may never improve on it."""
        is_warm_start = bool(self.state.pretrained_obs_statistics)
        if self.snapshot or self._has_evaluated_pretrained_policy or not is_warm_start:
            return
        self._has_evaluated_pretrained_policy = True
        for task in self.tasks:
            task.is_evaluation_due = True
        self.evaluate_if_due()
        self.stop_reason = self.get_score_stop_reason()

    def take_snapshot(self, rollouts: Sequence[Transition | None], may_evaluate: bool) -> None:
        """Schedule any evaluation that follows `rollouts`, the latest, and record a snapshot."""
        self.map_tasks(lambda task, each: task.schedule_evaluation(each, may_evaluate), rollouts)
        self.apply_variable_settings()
        self.command_log = CommandLog()
        self._record_snapshot(rollouts)

    def get_snapshot_rollouts(self) -> Rollouts:
        """Return the rollouts to learn from: none if a compiled loop has learned from them."""
        assert self.snapshot
        return tuple(task.rollout for task in self.snapshot.tasks if task.rollout)

    def save_state(self) -> CheckpointContents | None:
        """The first task's keys are at the top level, and the others' under "others"."""
        if not self.snapshot:
            return None
        (header, arrays), *other_tasks = (task.save_state() for task in self.snapshot.tasks)
        header["metrics"] = convert_to_floats(self.snapshot.metrics)
        header["others"] = [task_header for task_header, _ in other_tasks]
        for index, (_, task_arrays) in enumerate(other_tasks):
            arrays |= tensor_file.flatten_tree(task_arrays, f"others.{index}.")
        state_arrays, ring_buffers = save_agent_state(self.snapshot.agent_state)
        arrays |= self.snapshot.variable_settings.save_state() | self.command_log.save_state()
        return CheckpointContents(header, arrays | state_arrays, ring_buffers)

    def load_state(self, checkpoint: CheckpointFile) -> Header:
        header, arrays = checkpoint.read_checkpoint()
        stored_tasks = [(header, arrays)] + [
            (task_header, tensor_file.select_prefix(f"others.{index}.", arrays))
            for index, task_header in enumerate(header.get("others", []))
        ]
        self.map_tasks(lambda task, stored: task.validate_stored_env(*stored), stored_tasks)
        self.state = load_agent_state(self.state, arrays, checkpoint.read_ring_buffers)
        self.metrics = convert_to_floats(header["metrics"])
        rollouts = self.map_tasks(
            lambda task, stored: task.load_state(*stored, self.state.weights), stored_tasks
        )
        self.variable_settings = self.variable_settings.load_state(
            arrays, len(self.tasks), self._changed_settings
        )
        self.apply_variable_settings()
        self.command_log = CommandLog.from_state(arrays)
        for command in self.command_log.commands:
            if command.name == "set_hyperparameters":
                for name in self._changed_settings:
                    command.arguments.pop(name, None)
        self._record_snapshot(rollouts)
        return header

    def load_checkpoint(self) -> None:
        super().load_checkpoint()
        if self.snapshot:
            rollouts = [task.rollout for task in self.snapshot.tasks]
            self.map_tasks(OnlineTaskContext.restore_episodes, rollouts)
            self._record_snapshot(rollouts)
            self.map_tasks(OnlineTaskContext.update_budget)

    def _set_exploration(self, settings: dict[str, Any]) -> None:
        if settings:
            draw_scale = dataclasses.replace(self.agent, **settings).collection.draw_noise_scale
            for task in self.tasks:
                collection = task.collector.config.collection._replace(draw_noise_scale=draw_scale)
                task.collector.config = task.collector.config._replace(collection=collection)

    def _set_env_attributes(self, task: OnlineTaskContext, attributes: dict[str, Any]) -> None:
        task.collector.set_env_attributes(attributes)

    def _record_snapshot(self, rollouts: Sequence[Transition | None]) -> None:
        tasks = list(map(OnlineTaskContext.get_snapshot, self.tasks, rollouts))
        self.snapshot = TrainingSnapshot(self.state, self.metrics, tasks, self.variable_settings)
