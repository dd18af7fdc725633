"""Validates the arguments of `train` and `resume`, and opens the run that they describe."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollick.agents.base import Agent
from rollick.envs.spec import EnvSpec
from rollick.errors import Error
from rollick.evaluation.objective import Objective
from rollick.evaluation.score import Score
from rollick.evaluation.selection import Candidate
from rollick.files import PathLike, wrap_read_errors
from rollick.policy import load
from rollick.spaces.matching import validate_same_spaces
from rollick.storage import policy_file, records, run_directory
from rollick.storage.records import RunSummary, StoredRunConfig
from rollick.storage.run_directory import CHECKPOINT_FILE, SEEDS_FILE, SUMMARY_FILE
from rollick.timer import PhaseTimer
from rollick.training import config as run_config
from rollick.training import task_sources
from rollick.training.agent_run import AgentRun
from rollick.training.agent_selection import (
    AgentOverrides,
    create_agent_selector,
    get_agent_name,
    reserve_cpu_devices,
)
from rollick.training.config import RunConfig
from rollick.training.config_values import create_config_values, describe_sources
from rollick.training.env_options import EnvOptions
from rollick.training.hyperparameters import get_schedules
from rollick.training.online_run import OnlineRun
from rollick.training.run_writer import RunWriter
from rollick.training.stopping import StopConditions
from rollick.training.task_context import OfflineTaskContext
from rollick.training.task_sources import DATASET_FEATURE, ExecutionConfig
from rollick.training.transfer import PolicySource, PretrainedWeights, select_obs_encoding

if TYPE_CHECKING:
    from rollick.training.tracking import MlflowTracker


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResumeOptions:
    """The keyword arguments that `resume` and `train` share, as the user gave them."""

    steps: int | None = None
    seconds: float | None = None
    target: float | Sequence[float] | None = None
    patience: int | None = None
    processes: int | None = None
    workers: int | None = None
    cluster: str | None = None
    timeout: float | None = None
    tensorboard: bool = False
    mlflow: PathLike | bool | None = None
    on_progress: Any = None
    env_kwargs: Mapping[str, Any] | None = None
    eval_env: Any = None
    eval_env_kwargs: Mapping[str, Any] | None = None
    metrics: Mapping[str, str] | None = None
    select_by: str | None = None
    constraints: Mapping[str, float] | None = None
    effort: str | None = None
    name: str | None = None

    @property
    def env_arguments(self) -> tuple[Any, Any, Any]:
        return self.env_kwargs, self.eval_env, self.eval_env_kwargs

    @property
    def objective_arguments(self) -> tuple[Any, Any, Any]:
        return self.metrics, self.select_by, self.constraints

    def create_tracker(self) -> "MlflowTracker | None":
        if self.mlflow is None or self.mlflow is False:
            return None
        from rollick.training.tracking import MlflowTracker

        return MlflowTracker(self.mlflow)

    def get_stop_conditions(self) -> StopConditions:
        return StopConditions.from_arguments(self.steps, self.seconds, self.target, self.patience)

    def get_execution_config(self) -> ExecutionConfig:
        return ExecutionConfig.from_arguments(
            self.processes, self.workers, self.cluster, self.timeout
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainOptions(ResumeOptions):
    """The keyword arguments of `train`."""

    seed: int = 0
    out: PathLike | None = None
    envs: int | None = None
    log: PathLike | list[Any] | None = None
    transfer: PolicySource | None = None
    warm_start: PolicySource | None = None
    freeze: int = 0


def open_new_run(
    stack: contextlib.ExitStack,
    env: Any,
    agent: Agent | AgentOverrides | None,
    options: TrainOptions,
) -> AgentRun[Any]:
    """Create a run. `stack` closes its environments and unlocks its directory."""
    timer = PhaseTimer()
    reserve_cpu_devices(agent)
    env_options = EnvOptions.from_arguments(task_sources.to_env_list(env), *options.env_arguments)
    envs = env_options.bind_envs()
    dataset_paths = task_sources.get_dataset_paths(envs, options.log)
    pretrained = PretrainedWeights.from_arguments(
        options.transfer, options.warm_start, options.freeze
    )
    config = RunConfig(
        options.get_stop_conditions(),
        options.seed,
        pretrained,
        options.on_progress,
        Objective.from_arguments(*options.objective_arguments),
        "normal" if options.effort is None else options.effort,
        options.name,
    )
    config.validate_arguments(len(envs))
    select_agent = create_agent_selector(
        agent, bool(dataset_paths), pretrained and pretrained.architecture, config.effort
    )
    execution = options.get_execution_config()
    writer = RunWriter.from_output_directory(options.out, len(envs), options.tensorboard)
    tracker = options.create_tracker()

    sources = task_sources.open_task_sources(
        stack,
        envs,
        dataset_paths,
        select_agent,
        options.envs,
        execution,
        objective=config.objective,
        eval_envs=env_options.bind_eval_envs(),
        obs_encoding=select_obs_encoding(agent, pretrained),
    )
    agent = select_agent(tuple(source.env_spec.task_spec for source in sources))
    run_config.validate_task_value_count("gamma", agent.gamma, len(envs))
    run: AgentRun[Any]
    if dataset_paths:
        _validate_offline_arguments(agent, config.stop_conditions, dataset_paths[0])
        run = AgentRun(OfflineTaskContext, sources, agent, config, timer, writer)
    else:
        run = OnlineRun(sources, agent, config, timer, writer)
    if not (writer or tracker):
        return run
    stored = _describe_run(run, env_options, options.tensorboard, options.envs is None)
    if tracker:
        run.tracker, stored = tracker, stored._replace(mlflow_run_id=tracker.start_run(stored))
    if writer:
        _enable_options_file(
            writer, env_options, [] if options.log is None else dataset_paths, options
        )
        stack.enter_context(writer.claim_new_directory(stored, pretrained and pretrained.policy))
    return run


def open_saved_run(
    stack: contextlib.ExitStack,
    directory: Path,
    env: Any,
    agent: Agent | None,
    options: ResumeOptions,
) -> OnlineRun:
    """Restore the run in `directory`. `stack` closes its environments and unlocks the directory."""
    timer, requested_conditions = PhaseTimer(), options.get_stop_conditions()
    stored = _read_resumable_config(directory)
    env_options = EnvOptions.from_stored_config(
        stored, run_config.resolve_resumed_envs(directory, stored, env), *options.env_arguments
    )
    envs = env_options.bind_envs()
    eval_envs = env_options.bind_eval_envs() or [None] * len(envs)
    if options.effort not in (None, stored.effort):
        raise Error(
            f"The run's effort is {stored.effort!r}, not {options.effort!r:.100}. Leave it out."
        )
    execution = options.get_execution_config()
    agent = agent or run_config.create_stored_agent(stored, {})
    if get_agent_name(agent) != stored.agent:
        raise Error(f"The run's agent is {stored.agent}, not {agent!r:.100}. Leave `agent` out.")
    agent = run_config.keep_stored_activation(agent, stored)
    stop_conditions = run_config.resolve_stop_conditions(requested_conditions, stored)
    pretrained = run_config.load_pretrained_weights(directory, stored)
    agent = create_agent_selector(
        agent, False, pretrained and pretrained.architecture, stored.effort
    )(())
    config = RunConfig(
        stop_conditions,
        stored.seed,
        pretrained,
        options.on_progress,
        run_config.resolve_objective(stored, *options.objective_arguments),
        stored.effort,
        stored.requested_name if options.name is None else options.name,
    )
    config.validate_arguments(len(envs))
    run_config.validate_task_value_count("gamma", agent.gamma, len(envs))

    tracker = options.create_tracker()

    stack.enter_context(run_directory.lock_directory(directory))
    # A single task takes its new name. Several keep theirs, by which the user selects them.
    names = [task.name for task in stored.tasks] if envs[1:] else task_sources.get_task_names(envs)
    sources = []
    encodings = policy_file.peek_obs_encodings(directory / CHECKPOINT_FILE, len(envs))
    for name, task_env, eval_env, task, encoding in zip(
        names, envs, eval_envs, stored.tasks, encodings, strict=True
    ):
        with task_sources.prefix_task_errors(name, len(envs)):
            sources.append(
                task_sources.reopen_task_source(
                    stack,
                    name,
                    task_env,
                    task,
                    execution,
                    objective=config.objective,
                    eval_env=eval_env,
                    obs_encoding=encoding,
                )
            )
    task_directories = run_directory.get_task_directories(directory, len(envs))
    summaries = [*map(records.read_run_summary, task_directories)]
    run_config.validate_new_totals(stop_conditions, stored, summaries)
    writer = RunWriter.from_saved_run(directory, stored, summaries, options.tensorboard)
    run = OnlineRun(sources, agent, config, timer, writer, _find_changed_settings(stored, agent))
    run.load_checkpoint()
    for context, task_directory, summary in zip(
        run.tasks, task_directories, summaries, strict=True
    ):
        context.selector.previous_best = _load_previous_best(
            task_directory, summary, context.source.env_spec
        )
    updated = _describe_run(
        run,
        env_options,
        options.tensorboard or stored.tensorboard,
        "envs" in stored.automatic_options,
    )._replace(mlflow_run_id=stored.mlflow_run_id)
    if tracker:
        run.tracker, updated = tracker, updated._replace(mlflow_run_id=tracker.start_run(updated))
    if warning := run_config.describe_version_changes(stored, updated):
        run.add_resume_warning(warning)
    _enable_options_file(writer, env_options, [], options)
    writer.write_config(updated)
    return run


def _describe_run(
    run: AgentRun[Any], env_options: EnvOptions, tensorboard: bool, is_env_count_automatic: bool
) -> StoredRunConfig:
    """Return the contents of run.json."""
    tasks, automatic_settings = [task.source.config for task in run.tasks], run.resolve_settings()
    stored = run.config.to_stored_config(tasks, run.variable_settings.agent, tensorboard)
    return stored._replace(
        **env_options.to_stored_fields(),
        settings=stored.settings | automatic_settings,
        automatic_settings=automatic_settings,
        automatic_options=stored.automatic_options + ["envs"] * is_env_count_automatic,
    )


def _enable_options_file(
    writer: RunWriter, env_options: EnvOptions, log_paths: list[Any], options: ResumeOptions
) -> None:
    """The file omits `out`, `cluster` and `mlflow`: a run directory never chooses a destination."""
    execution = {name: getattr(options, name) for name in ("processes", "workers", "timeout")}
    sources = describe_sources(env_options, log_paths) | records.to_json_data(execution)
    writer.create_option_values = functools.partial(create_config_values, sources=sources)


def _find_changed_settings(stored: StoredRunConfig, agent: Agent) -> list[str]:
    return [
        name
        for name, value in stored.requested_settings.items()
        if hasattr(agent, name) and records.to_json_data(getattr(agent, name)) != value
    ]


def _validate_offline_arguments(agent: Agent, conditions: StopConditions, path: PathLike) -> None:
    if agent.collection.dataset_size is None:
        agent.raise_unsupported(
            f"learn from the log {path}, since it has to act to learn. Use FQI."
        )
    if getattr(agent, "n_steps", 1) not in (None, 1):
        agent.raise_unsupported(
            "use n_steps on a log, whose rows may be in any order. Leave it out."
        )
    for name in get_schedules(agent):
        raise Error(f"{name} cannot follow a schedule on a log, which takes no environment steps.")
    for name in "steps", "target", "patience":
        if getattr(conditions, name) is not None:
            raise Error(f"{name} has no meaning for a log, which is fitted whole. Leave it out.")


def _read_resumable_config(directory: Path) -> StoredRunConfig:
    if (directory / SEEDS_FILE).exists():
        raise Error(
            f"{directory} contains several seeds. Use resume_seeds, or name one seed's directory."
        )
    stored = run_config.read_run_config(directory)
    if stored.agent == records.SELF_PLAY_AGENT_NAME:
        raise Error(
            f"{directory} is a run of self-play. Use rollick.games.resume(directory, game)."
        )
    if DATASET_FEATURE in stored.features:
        raise Error(f"{directory} was fitted to a log, so there is no more to collect. Use train.")
    return stored


def _load_previous_best(directory: Path, summary: RunSummary, spec: EnvSpec) -> Candidate | None:
    if not summary.score:
        return None
    try:
        policy = load(directory)
    except Error:  # the checkpoint is enough to resume from
        return None
    validate_same_spaces(policy.data, spec, "the run", "this environment")
    with wrap_read_errors(directory / SUMMARY_FILE, "Undo any changes to it."):
        return Candidate(policy, Score.from_dict(summary.score), summary.steps)
