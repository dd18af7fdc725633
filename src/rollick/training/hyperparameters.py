"""The settings that change during a run: by a schedule, or by `set_hyperparameters`."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from rollick.agents.base import Agent, State
from rollick.envs.attributes import deserialize_values, serialize_values
from rollick.errors import Error
from rollick.schedules import Schedule
from rollick.storage.tensor_file import Arrays
from rollick.training.config import validate_task_value_count

_CHECKPOINT_KEY = "hyperparameter_overrides"


class VariableSettings(NamedTuple):
    """Immutable, and so its own snapshot."""

    agent: Agent  # as configured, with its schedules
    names: tuple[str, ...]  # of the settings that can change without a new compilation
    values: Mapping[str, Any]  # the schedules and overrides in effect
    overridden_names: tuple[str, ...] = ()

    @classmethod
    def from_agent(cls, agent: Agent, state: State) -> "VariableSettings":
        """Raise `Error` if `agent` has a schedule for a setting that is fixed."""
        candidates = {*(state.hyperparameters or ()), *agent.exploration_settings}
        names = tuple(
            field.name
            for field in dataclasses.fields(agent)
            if field.name in candidates and not field.metadata.get("whole")
        )
        settings = cls(agent, names, get_schedules(agent))
        settings._validate_names(settings.values)
        return settings

    @property
    def schedules(self) -> dict[str, Schedule]:
        return {name: each for name, each in self.values.items() if isinstance(each, Schedule)}

    def add_overrides(self, values: Mapping[str, Any], task_count: int) -> "VariableSettings":
        """Return the settings with `values`. Raise `Error` if a name or a value is invalid."""
        self._validate_names(values)
        plain_values = {name: _unwrap_array(value) for name, value in values.items()}
        for name in (name for name, value in plain_values.items() if value is None):
            raise Error(f"set_hyperparameters takes a number or a schedule for {name}, not None.")
        validated = dataclasses.replace(self.agent, **plain_values)
        validate_task_value_count("gamma", validated.gamma, task_count)
        return self._replace(
            values={**self.values, **{name: getattr(validated, name) for name in values}},
            overridden_names=tuple(dict.fromkeys([*self.overridden_names, *values])),
        )

    def get_plain_values(self, names: Collection[str]) -> dict[str, Any]:
        """Return the schedules and overrides of `names` as data that a checkpoint can store."""
        values = {name: self.values[name] for name in names}
        return {
            name: value.to_dict() if isinstance(value, Schedule) else value
            for name, value in values.items()
        }

    def compute_values(self, step_count: int) -> dict[str, Any]:
        return {
            name: value.compute_value(step_count) if isinstance(value, Schedule) else value
            for name, value in self.values.items()
        }

    def save_state(self) -> Arrays:
        overrides = self.get_plain_values(self.overridden_names)
        return {_CHECKPOINT_KEY: serialize_values(overrides)} if overrides else {}

    def load_state(
        self, arrays: Arrays, task_count: int, ignored_names: Collection[str]
    ) -> "VariableSettings":
        stored = deserialize_values(arrays[_CHECKPOINT_KEY]) if _CHECKPOINT_KEY in arrays else {}
        overrides = {name: value for name, value in stored.items() if name not in ignored_names}
        return self.add_overrides(overrides, task_count) if overrides else self

    def _validate_names(self, names: Collection[str]) -> None:
        for name in names:
            if name not in self.names:
                raise Error(
                    f"The setting {name!r:.100} cannot change during this run. Those that can "
                    f"are: {', '.join(sorted(self.names)) or 'none'}."
                )


def get_schedules(agent: Agent) -> dict[str, Schedule]:
    values = {field.name: getattr(agent, field.name) for field in dataclasses.fields(agent)}
    return {name: value for name, value in values.items() if isinstance(value, Schedule)}


def remove_schedules(agent: Agent) -> Agent:
    """Return `agent` with each schedule's maximum in its place, since 0 may disable a feature."""
    maxima: dict[str, Any] = {name: max(each.values) for name, each in get_schedules(agent).items()}
    return dataclasses.replace(agent, **maxima) if maxima else agent


def _unwrap_array(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_unwrap_array, value))
    return np.asarray(value).tolist() if hasattr(value, "__array_namespace__") else value
