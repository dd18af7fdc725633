"""Trains several seeds of one configuration, and retries those that fail."""

import contextlib
import dataclasses
import itertools
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rollick.agents.base import Agent
from rollick.distributed.cluster import ClusterConfig
from rollick.envs.protocol import CompiledEnvHandle
from rollick.envs.source import EnvSource
from rollick.errors import Error, validate_number
from rollick.evaluation.evaluator import EvaluationConfig, run_evaluation
from rollick.evaluation.objective import RETURN_KEY, Objective
from rollick.files import PathLike, to_path
from rollick.storage import config_file, records, run_directory
from rollick.storage.records import MultiSeedRecord
from rollick.storage.run_directory import (
    CONFIG_FILE,
    OPTIONS_FILE,
    POLICY_FILE,
    SEEDS_FILE,
    get_seed_directory,
)
from rollick.training import config as run_config
from rollick.training.agent_run import AgentRun
from rollick.training.agent_selection import AgentOverrides, reserve_cpu_devices
from rollick.training.callbacks import to_callback_list
from rollick.training.config import MAX_SEED
from rollick.training.env_options import EnvOptions
from rollick.training.remote_seeds import RemoteSeedLauncher
from rollick.training.results import Progress, Run
from rollick.training.run_factory import ResumeOptions, TrainOptions, open_new_run, open_saved_run
from rollick.training.seed_batches import OpenRun, train_seed_batch, train_seed_batches
from rollick.training.seed_results import Seeds, get_mean_score, get_rank_key, meets_floor
from rollick.training.stopping import DEFAULT_PATIENCE, StopConditions
from rollick.training.task_sources import get_dataset_paths, read_env_specs, to_env_list

MAX_SEED_COUNT = 1000
COMPARISON_EPISODES = 32
_CLUSTER_OPTIONS = "workers", "cluster", "timeout"
_ENV_OPTIONS = "env_kwargs", "eval_env", "eval_env_kwargs"
_OBJECTIVE_OPTIONS = "metrics", "select_by", "constraints"


class SharedEnvs(NamedTuple):
    """The environments of all seeds. JAX environments are handles that share compiled code."""

    options: EnvOptions
    scored_envs: list[Any]  # with their arguments bound
    reward_threshold: float | None

    @classmethod
    def from_options(cls, options: EnvOptions) -> "SharedEnvs":
        opened_envs, specs = read_env_specs(options.bind_envs())
        shared, scored_envs = (
            options._replace(envs=_prefer_handles(opened_envs, options.envs)),
            opened_envs,
        )
        if options.eval_envs:
            pairs = list(zip(options.bind_eval_envs() or (), opened_envs, strict=True))
            scored_envs, specs = read_env_specs(
                [env if each is None else each for each, env in pairs]
            )
            eval_envs = _prefer_handles(scored_envs, options.eval_envs)
            shared = shared._replace(eval_envs=eval_envs)
        return cls(shared, scored_envs, specs[0].reward_threshold)


class MultiSeedJob(NamedTuple):
    record: MultiSeedRecord
    envs: SharedEnvs
    env_count: int | None
    stop_conditions: StopConditions
    open_run: OpenRun
    directory: Path | None
    remote_launcher: RemoteSeedLauncher | None


def train_seeds(
    env: EnvSource | list[Any],
    agent: Agent | AgentOverrides | None = None,
    *,
    seeds: int = 1,
    retries: int = 0,
    floor: float | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    **options: Any,
) -> Seeds:
    """Train one run for each of several seeds. On JAX environments they train simultaneously.

    Args:
        env: As in `train`.
        agent: As in `train`.
        seeds: The number of runs.
        retries: How many times a run that scores below `floor` is repeated with the next seed.
        floor: The minimum acceptable score. By default the target, or else the environment's
            reward threshold.
        seed: The first seed. The others count upward from it.
        out: The directory to create, with a run directory for each seed.
        **options: The other keyword arguments of `train`.

    Returns:
        The runs, scored on the same held-out episodes, and their interquartile mean.

    Raises:
        Error: As in `train`.
    """
    envs, directory = to_env_list(env), None if out is None else to_path(out)
    if get_dataset_paths(envs, options.get("log")):
        raise Error("A log is fitted with one seed at a time. Leave out seeds and retries.")
    if len(envs) > 1 and (retries or floor is not None):
        raise Error("Retries rank runs by one score, and several tasks have none. Leave them out.")
    record = MultiSeedRecord(
        seeds, seed, retries, floor, scores={}, discarded_seeds=[], summary=None
    )
    _validate_record(record)
    target = _get_stop_conditions(options).target
    reserve_cpu_devices(agent)
    objective = Objective.from_arguments(*map(options.get, _OBJECTIVE_OPTIONS))
    shared = SharedEnvs.from_options(
        EnvOptions.from_arguments(envs, *map(options.get, _ENV_OPTIONS))
    )
    if retries and floor is None:
        if target is not None:
            floor = float(np.ravel(target)[0])
        elif objective.select_by == RETURN_KEY and not objective.constraints:
            floor = shared.reward_threshold
        if floor is None:
            raise Error("Retries need a floor or a target, since no reward threshold applies.")
        record = record._replace(floor=floor)
    cluster, options = _extract_cluster_config(record, _adapt_options(record, options))
    launcher = RemoteSeedLauncher(envs, agent, options, directory, cluster) if cluster else None
    options = _serialize_callbacks(options)

    def open_run(stack: contextlib.ExitStack, seed: int) -> AgentRun[Any]:
        out = directory and get_seed_directory(directory, seed)
        train_options = TrainOptions(
            seed=seed, out=out, **options | _get_env_arguments(shared.options)
        )
        return open_new_run(stack, shared.options.envs, agent, train_options)

    env_count, conditions = options.get("envs"), _get_stop_conditions(options)
    job = MultiSeedJob(record, shared, env_count, conditions, open_run, directory, launcher)
    with _claim_directory(directory, record) if directory else contextlib.nullcontext():
        return _train_all_seeds(job)


def resume_seeds(
    folder: PathLike,
    env: EnvSource | list[Any] | None = None,
    *,
    agent: Agent | None = None,
    **options: Any,
) -> Seeds:
    """Resume each run that `train_seeds` began, and train the remaining seeds.

    Args:
        folder: The directory that was the `out` of `train_seeds`.
        env: As in `resume`.
        agent: As in `resume`.
        **options: The other keyword arguments of `resume`.

    Returns:
        The result for all seeds, as from `train_seeds`.

    Raises:
        Error: As in `resume`.
    """
    directory = to_path(folder)
    record = records.read_record(directory / SEEDS_FILE, MultiSeedRecord)
    _validate_record(record)
    first_run_directory = run_directory.list_run_directories(directory)[0]
    stored = run_config.read_run_config(first_run_directory)
    agent = agent or run_config.create_stored_agent(stored, {})
    envs = run_config.resolve_resumed_envs(directory, stored, env)
    env_options = EnvOptions.from_stored_config(stored, envs, *map(options.get, _ENV_OPTIONS))
    shared = SharedEnvs.from_options(env_options)
    objective = run_config.resolve_objective(stored, *map(options.get, _OBJECTIVE_OPTIONS))
    # The seeds that have not begun take these from the first.
    options |= objective._asdict() | _get_env_arguments(env_options)
    options["effort"] = options.get("effort") or stored.effort
    options["name"] = options.get("name") or stored.requested_name
    if _get_stop_conditions(options).is_empty:
        options |= stored.stop_conditions
    cluster, options = _extract_cluster_config(record, _adapt_options(record, options))
    env_count = stored.env_count if len({task.env_count for task in stored.tasks}) == 1 else None
    new_run_options: dict[str, Any] = options | {"envs": env_count}
    if stored.tensorboard:
        new_run_options["tensorboard"] = True
    if pretrained := run_config.load_pretrained_weights(first_run_directory, stored):
        new_run_options["warm_start" if pretrained.is_warm_start else "transfer"] = (
            pretrained.policy
        )
        new_run_options["freeze"] = pretrained.frozen_step_count
    launcher = (
        RemoteSeedLauncher(envs, agent, new_run_options, directory, cluster) if cluster else None
    )
    options = _serialize_callbacks(options)
    new_run_options["on_progress"] = options.get("on_progress")

    def open_run(stack: contextlib.ExitStack, seed: int) -> AgentRun[Any]:
        if (out := get_seed_directory(directory, seed)).is_symlink():
            raise Error(f"{out} is a link. Replace it with the directory that it points to.")
        if os.path.lexists(out / CONFIG_FILE):
            resume_options = ResumeOptions(**options | _get_env_arguments(shared.options))
            return open_saved_run(stack, out, shared.options.envs, agent, resume_options)
        arguments = new_run_options | _get_env_arguments(shared.options)
        return open_new_run(
            stack, shared.options.envs, agent, TrainOptions(seed=seed, out=out, **arguments)
        )

    conditions = _get_stop_conditions(options)
    job = MultiSeedJob(record, shared, env_count, conditions, open_run, directory, launcher)
    with run_directory.lock_directory(directory):
        return _train_all_seeds(job)


def list_kept_runs(directory: Path) -> list[Path]:
    """Return the run directories in `directory`, without the attempts that a retry replaced."""
    if not os.path.isfile(directory / SEEDS_FILE):
        return [directory]
    record = records.read_record(directory / SEEDS_FILE, MultiSeedRecord)
    discarded = {get_seed_directory(directory, seed) for seed in record.discarded_seeds}
    return [run for run in run_directory.list_run_directories(directory) if run not in discarded]


def _train_all_seeds(job: MultiSeedJob) -> Seeds:
    record, directory = job.record, job.directory
    finished_runs = _train_initial_seeds(job)
    seeds = itertools.count(record.first_seed)
    result = Seeds((), (), record.floor, directory)
    for _ in range(record.seed_count):
        attempts = []
        for seed in itertools.islice(seeds, 1 + record.retry_count):
            run = finished_runs.get(seed) or train_seed_batch(job.open_run, [seed])[0]
            attempts.append(
                _rescore_run(run, job.envs.scored_envs, record.first_seed, job.env_count)
            )
            if meets_floor(attempts[-1], record.floor):
                break
        *discarded, best = sorted(attempts, key=get_rank_key)
        result = Seeds(
            (*result.runs, best), (*result.discarded, *discarded), record.floor, directory
        )
        # What an earlier invocation wrote stays until this one has as many results.
        is_complete = len(result.runs) == record.seed_count
        saved_run_count = len(record.scores) - len(record.discarded_seeds)
        if directory and (is_complete or len(result.runs) >= saved_run_count):
            result.policy.write_file(directory / POLICY_FILE)
            records.write_record(directory / SEEDS_FILE, _add_results(record, result, is_complete))
    if directory:
        _write_options_file(directory, record)
    return result


def _write_options_file(directory: Path, record: MultiSeedRecord) -> None:
    """Write the first seed's run.toml, with the options that repeat all seeds."""
    seed_directory = get_seed_directory(directory, record.first_seed)
    if not os.path.isfile(seed_directory / OPTIONS_FILE):
        return
    values = config_file.read_config_file(seed_directory / OPTIONS_FILE)
    for name in values.keys() & {"transfer", "warm_start"}:
        values[name] = f"{seed_directory.name}/{values[name]}"
    values |= {"seeds": record.seed_count, "retries": record.retry_count, "floor": record.floor}
    config_file.write_config_file(directory / OPTIONS_FILE, records.to_json_data(values))


def _get_env_arguments(options: EnvOptions) -> dict[str, Any]:
    values = options.env_kwargs, options.eval_envs, options.eval_env_kwargs
    return dict(zip(_ENV_OPTIONS, values, strict=True))


def _prefer_handles(opened_envs: list[Any], envs: list[Any]) -> list[Any]:
    return [
        opened if isinstance(opened, CompiledEnvHandle) and env is not None else env
        for opened, env in zip(opened_envs, envs, strict=True)
    ]


def _train_initial_seeds(job: MultiSeedJob) -> dict[int, Run]:
    """Train concurrently, if possible, the seeds that are needed whatever is retried."""
    seeds = range(job.record.first_seed, job.record.first_seed + job.record.seed_count)
    if job.remote_launcher:
        return job.remote_launcher.train_new_seeds(seeds)
    if len(seeds) > 1 and all(isinstance(env, CompiledEnvHandle) for env in job.envs.options.envs):
        runs = train_seed_batches(job.open_run, seeds, job.stop_conditions.is_independent_of_scores)
        return dict(zip(seeds, runs, strict=True))
    return {}


@contextlib.contextmanager
def _claim_directory(directory: Path, record: MultiSeedRecord) -> Iterator[None]:
    # An earlier invocation that was killed before its first run began left nothing of value.
    if os.path.isfile(path := directory / SEEDS_FILE):
        with contextlib.suppress(Error), run_directory.lock_directory(directory):
            has_no_runs = run_directory.list_run_directories(directory) == [directory]
            if has_no_runs and not records.read_record(path, MultiSeedRecord).scores:
                path.unlink()
    with run_directory.claim_directory(directory, SEEDS_FILE):
        records.write_record(path, record)
        yield


def _add_results(record: MultiSeedRecord, result: Seeds, is_complete: bool) -> MultiSeedRecord:
    return record._replace(
        scores={
            run.seed: [*map(get_mean_score, run.tasks.values())] or get_mean_score(run)
            for run in result.runs + result.discarded
        },
        discarded_seeds=[run.seed for run in result.discarded],
        summary=result.statistics if is_complete and len(result.runs) > 1 else None,
    )


def _extract_cluster_config(
    record: MultiSeedRecord, options: dict[str, Any]
) -> tuple[ClusterConfig | None, dict[str, Any]]:
    """Workers train whole seeds. With a single seed, they step its environments instead."""
    if record.seed_count == 1 or options.get("workers") is None:
        return None, options
    cluster = ClusterConfig.from_arguments(*map(options.get, _CLUSTER_OPTIONS))
    return cluster, {name: value for name, value in options.items() if name not in _CLUSTER_OPTIONS}


def _validate_record(record: MultiSeedRecord) -> None:
    validate_number("seeds", record.seed_count, 1, MAX_SEED_COUNT, integer=True)
    validate_number("retries", record.retry_count, 0, MAX_SEED_COUNT, integer=True)
    validate_number("seed", record.first_seed, 0, MAX_SEED, integer=True)
    if record.floor is not None:
        validate_number("floor", record.floor)


def _get_stop_conditions(options: dict[str, Any]) -> StopConditions:
    return StopConditions.from_arguments(*map(options.get, StopConditions._fields))


def _adapt_options(record: MultiSeedRecord, options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` as each seed receives them."""
    steps, seconds, target, patience = _get_stop_conditions(options)
    # With only a target, a run that fails would never end, and so never be retried.
    if record.retry_count and target is not None and (steps, seconds, patience) == (None,) * 3:
        options = options | {"patience": DEFAULT_PATIENCE}
    return options


def _serialize_callbacks(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` with callbacks that the seeds' threads call one at a time."""
    if not (callbacks := to_callback_list(options.get("on_progress"))):
        return options
    lock = threading.Lock()

    def report_progress_exclusively(progress: Progress) -> None:
        with lock:
            for callback in callbacks:
                callback(progress)

    return options | {"on_progress": report_progress_exclusively}


def _rescore_run(run: Run, envs: list[Any], seed: int, env_count: int | None) -> Run:
    """Return `run` with its score on the episodes that all seeds are compared on."""
    if not run.tasks:
        objective = run.objective
        config = EvaluationConfig(
            COMPARISON_EPISODES, seed, env_count=env_count, info_spec=objective.info_spec
        )
        score = run_evaluation(run.policy, envs[0], config)
        is_feasible = objective.is_feasible(score) if objective.constraints else None
        return dataclasses.replace(run, score=score, is_feasible=is_feasible)
    tasks = {
        name: _rescore_run(task_run, [env], seed, env_count)
        for (name, task_run), env in zip(run.tasks.items(), envs, strict=True)
    }
    is_feasible = all(task.is_feasible for task in tasks.values())
    return dataclasses.replace(
        run, tasks=tasks, is_feasible=is_feasible if run.objective.constraints else None
    )
