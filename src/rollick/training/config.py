"""A run's configuration, and its stored form in run.json."""

import dataclasses
import importlib.metadata
import os
import platform
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rollick.agents.base import Agent
from rollick.envs.factory import MAX_ENV_COUNT
from rollick.envs.source import get_registered_id
from rollick.envs.spec import ENV_FEATURES
from rollick.errors import Error, validate_choice, validate_number
from rollick.evaluation.objective import DEFAULT_OBJECTIVE, Objective
from rollick.files import wrap_read_errors
from rollick.policy import load
from rollick.settings import Settings
from rollick.storage import records
from rollick.storage.records import RunSummary, StoredRunConfig, TaskConfig
from rollick.storage.run_directory import (
    CONFIG_FILE,
    POLICY_FILE,
    PRETRAINED_FILE,
    SUMMARY_FILE,
    list_run_directories,
)
from rollick.storage.stored_keys import to_stored_fields
from rollick.training.agent_selection import AGENTS, EFFORTS, get_agent_name
from rollick.training.callbacks import to_callback_list
from rollick.training.env_options import restore_kwargs, validate_stored_env_options
from rollick.training.stopping import StopConditions
from rollick.training.task_sources import DATASET_FEATURE, get_task_names, to_env_list
from rollick.training.transfer import PretrainedWeights

MAX_SEED = 2**63 - 1
MAX_NAME_LENGTH = 200
_RECORDED_MODULES = (
    "jax", "jaxlib", "numpy", "gymnasium", "optax", "equinox", "mujoco", "Box2D", "ale_py",
    "gymnax", "ray",
)  # fmt: skip


class RunConfig(NamedTuple):
    stop_conditions: StopConditions
    seed: int
    pretrained: PretrainedWeights | None
    on_progress: Any  # None, a function or a list
    objective: Objective = DEFAULT_OBJECTIVE
    effort: str = "normal"
    name: str | None = None

    def validate_arguments(self, task_count: int) -> None:
        validate_number("seed", self.seed, 0, MAX_SEED, integer=True)
        validate_task_value_count("target", self.stop_conditions.target, task_count)
        to_callback_list(self.on_progress)
        validate_choice("effort", self.effort, *EFFORTS)
        _validate_name(self.name)

    def get_run_name(self, task_names: Sequence[str], agent: Settings) -> str:
        """Return `name`, or else one such as "CartPole-v1-ppo-seed0"."""
        env_name = task_names[0].rpartition(":")[2].rpartition(os.sep)[2][:100]
        env_name = f"{len(task_names)}-tasks" if task_names[1:] else env_name
        name = f"{env_name}-{type(agent).__name__.lower():.50}-seed{self.seed}"
        return self.name or "".join(filter(str.isprintable, name))

    def to_stored_config(
        self, tasks: Sequence[TaskConfig], agent: Settings, tensorboard: bool
    ) -> StoredRunConfig:
        pretrained = self.pretrained
        return StoredRunConfig(
            **tasks[0]._asdict(),
            agent=get_agent_name(agent),
            settings={each.name: getattr(agent, each.name) for each in dataclasses.fields(agent)},
            seed=self.seed,
            stop_conditions=self.stop_conditions._asdict(),
            tensorboard=bool(tensorboard),
            versions=_read_versions(),
            additional_tasks=[to_stored_fields(task) for task in tasks[1:]],
            pretrained=pretrained
            and {"whole": pretrained.is_warm_start, "freeze": pretrained.frozen_step_count},
            run_name=self.get_run_name([task.name for task in tasks], agent),
            effort=self.effort,
            objective=self.objective._asdict(),
            automatic_options=["name"] * (self.name is None),
        )


def _read_versions() -> dict[str, str]:
    """Only imported modules are listed: searching the installed distributions is slow."""
    modules = {name: sys.modules.get(name) for name in _RECORDED_MODULES}
    versions = {name: vars(each).get("__version__") for name, each in modules.items() if each}
    return {
        "python": platform.python_version(),
        "rollick": importlib.metadata.version("rollick"),
        **{name: str(version) for name, version in versions.items() if version},
    }


def _validate_name(name: Any) -> None:
    is_text = isinstance(name, str) and name.isprintable()
    if name is not None and not (is_text and 0 < len(name) <= MAX_NAME_LENGTH):
        raise Error(
            f"name must be one line of 1 to {MAX_NAME_LENGTH} characters, not {name!r:.100}."
        )


def validate_task_value_count(name: str, value: Any, task_count: int) -> None:
    """Raise `Error` if `value` is a tuple without exactly one entry for each task."""
    if isinstance(value, tuple) and len(value) != task_count:
        raise Error(
            f"{name} has {len(value)} values, for {task_count} task{'s' * (task_count > 1)}. Give "
            "one for all, or one for each."
        )


def read_run_config(directory: Path) -> StoredRunConfig:
    """Read and validate the run.json in `directory`.

    Raises:
        Error: If there is none, or it is invalid.
    """
    path = directory / CONFIG_FILE
    if not os.path.lexists(path):
        parent = directory.parent
        if os.path.lexists(directory / SUMMARY_FILE) and os.path.lexists(parent / CONFIG_FILE):
            raise Error(f"{directory} is one task of a run. Name the whole run, {parent}.")
        raise Error(
            f"No run has begun in {directory}: it has no {CONFIG_FILE}. Use train to start one."
        )
    config = records.read_record(path, StoredRunConfig)
    with wrap_read_errors(path, "Undo any changes to it."):
        validate_number("seed", config.seed, 0, MAX_SEED, integer=True)
        StopConditions.from_arguments(**config.stop_conditions)
        for task in to_env_list(config.tasks):
            validate_number("copies", task.env_count, 1, MAX_ENV_COUNT, integer=True)
            for feature in task.features:
                validate_choice("Each entry of parts", feature, *ENV_FEATURES, DATASET_FEATURE)
        _validate_name(config.run_name)
        validate_choice("effort", config.effort, *EFFORTS)
        Objective.from_arguments(**config.objective)
        validate_stored_env_options(config)
        for name in config.automatic_options:
            validate_choice("Each entry of automatic_options", name, "name", "envs")
        if config.pretrained is not None:
            validate_choice("whole", config.pretrained["whole"], False, True)
            validate_number("freeze", config.pretrained["freeze"], 0, integer=True)
    return config


def resolve_resumed_envs(directory: Path, config: StoredRunConfig, env: Any) -> list[Any]:
    """Return one environment for each stored task: from `env`, or else from registered ids."""
    stored_names = [task.name for task in config.tasks]
    if env is None:
        env = [get_registered_id(task.env_id) for task in config.tasks]
        if None in env:
            raise Error(
                f"The environment of {directory} is code, recorded as "
                f"{stored_names[env.index(None)]!r:.100}, and a run directory never chooses code "
                "to run. Name the environment again, after the directory"
                + (", and the other tasks too." if config.additional_tasks else ".")
            )
    names = get_task_names(envs := to_env_list(env))
    is_reordered = any(
        name != stored_name and name in stored_names
        for name, stored_name in zip(names, stored_names, strict=False)
    )
    if len(names) != len(stored_names) or is_reordered:
        raise Error(f"The run's tasks are {stored_names!r:.500}. Give one for each, in that order.")
    return envs


def complete_env_kwargs(path: Path, env_kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return `env_kwargs` over those of the run that `path` is, or is a task or a policy of."""
    directory = path if os.path.isdir(path) else path.parent
    if directory.name.startswith("task-") and not os.path.lexists(directory / CONFIG_FILE):
        directory = directory.parent
    directory = list_run_directories(directory)[0]
    is_run_policy = os.path.isdir(path) or path.name == POLICY_FILE
    if not (is_run_policy and os.path.isfile(directory / CONFIG_FILE)):
        return dict(env_kwargs or {})
    return restore_kwargs("env_kwargs", read_run_config(directory).env_kwargs, env_kwargs)


def create_stored_agent(config: StoredRunConfig, overrides: Mapping[str, Any]) -> Agent:
    """Return the run's agent with `overrides`. Raise `Error` if that would need the user's code."""
    if config.agent not in AGENTS:
        raise Error(
            f"The run's agent {config.agent!r:.100} is not one of rollick's own. Pass it again, as "
            "in rollick.resume(directory, env, agent=MyAgent())."
        )
    if config.settings.get("torso"):
        raise Error(
            "The run's agent has a torso of your own, which is code. Pass the agent again, as in "
            "rollick.resume(directory, env, agent=rollick.PPO(torso=make_torso))."
        )
    return AGENTS[config.agent](**config.requested_settings | dict(overrides))


def keep_stored_activation(agent: Agent, config: StoredRunConfig) -> Agent:
    """Return `agent` with the run's `activation`, which the shapes of its weights do not reveal.

    Raises:
        Error: If `agent` sets another one.
    """
    stored, requested = config.settings.get("activation"), getattr(agent, "activation", None)
    if stored and requested not in (None, stored):
        raise Error(f"The run's activation is {stored!r}, not {requested!r}. Leave it out.")
    if hasattr(agent, "activation") and config.requested_settings.get("activation"):
        changes: dict[str, Any] = {"activation": stored}
        return dataclasses.replace(agent, **changes)
    return agent


def load_pretrained_weights(directory: Path, config: StoredRunConfig) -> PretrainedWeights | None:
    if config.pretrained is None:
        return None
    policy = load(directory / PRETRAINED_FILE)
    return PretrainedWeights(policy, config.pretrained["whole"], config.pretrained["freeze"])


def resolve_stop_conditions(requested: StopConditions, config: StoredRunConfig) -> StopConditions:
    """Return a resumed run's stop conditions: those requested, if any, or else its own."""
    if requested.is_empty:
        return StopConditions.from_arguments(**config.stop_conditions)
    return requested


def resolve_objective(
    config: StoredRunConfig, metrics: Any, select_by: Any, constraints: Any
) -> Objective:
    """Return a resumed run's objective: its own, with any further metrics and changed limits."""
    stored = Objective.from_arguments(**config.objective)
    requested = Objective.from_arguments(metrics, select_by, constraints)
    if select_by not in (None, stored.select_by):
        raise Error(
            f"The run ranks its policies by {stored.select_by!r:.100}, not by "
            f"select_by={select_by!r:.100}. Leave it out, or start a new run with warm_start."
        )
    if new_keys := sorted(requested.constraints.keys() - stored.constraints.keys()):
        raise Error(
            f"The run has no constraint on {new_keys[0]!r:.100}. Resuming can change a limit, but "
            "cannot add one. Start a new run with warm_start."
        )
    return Objective.from_arguments(
        {**stored.metrics, **requested.metrics},
        stored.select_by,
        {**stored.constraints, **requested.constraints},
    )


def validate_new_totals(
    conditions: StopConditions, config: StoredRunConfig, summaries: Sequence[RunSummary]
) -> None:
    """Raise `Error` if a changed `steps` or `seconds` is less than the run has already used."""
    used_steps = sum(summary.steps for summary in summaries)
    for name, used in ("steps", used_steps), ("seconds", round(summaries[0].seconds, 1)):
        total = getattr(conditions, name)
        if total not in (None, config.stop_conditions[name]) and total < used:
            raise Error(
                f"The run has taken {used:,} {name} already. {name} is the new total, so give at "
                "least that many."
            )


def describe_version_changes(previous: StoredRunConfig, current: StoredRunConfig) -> str:
    """Return a resume warning that lists the changed packages, or an empty string."""
    changed = ", ".join(
        name
        for name, version in current.versions.items()
        if previous.versions.get(name, version) != version
    )
    return changed and f"Resumed with another version of {changed}."
