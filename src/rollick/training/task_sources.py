"""Opens the user's environments and datasets as the tasks of a run."""

import collections
import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rollick.agents.base import Agent
from rollick.envs.factory import EnvHandle, open_env
from rollick.envs.info import InfoSpec
from rollick.envs.protocol import AnyEnv, CompiledEnvHandle
from rollick.envs.source import get_registered_id, get_source_name
from rollick.envs.spec import ENV_FEATURES, EnvSpec
from rollick.errors import Error, validate_number
from rollick.evaluation.objective import DEFAULT_OBJECTIVE, RETURN_KEY, Objective
from rollick.files import to_path
from rollick.spaces.encoding import ObservationEncoding
from rollick.spaces.matching import validate_same_spaces
from rollick.spaces.task_spec import TaskSpec
from rollick.storage.policy_file import MAX_TASKS
from rollick.storage.records import TaskConfig
from rollick.types import Transition

if TYPE_CHECKING:
    from rollick.distributed.cluster import ClusterConfig

DATASET_FEATURE = "log"  # in run.json, it marks a task that was learned offline
DATASET_SUFFIXES = ".csv", ".tsv", ".txt", ".arff", ".parquet", ".npz"


class TaskSource(NamedTuple):
    """Where one task's transitions come from, and the environment that scores it."""

    config: TaskConfig
    env_spec: EnvSpec
    env_handle: EnvHandle | None
    dataset: Transition | None = None
    objective: Objective = DEFAULT_OBJECTIVE
    eval_env_handle: EnvHandle | None = None  # which scores it in place of `env_handle`

    @classmethod
    def from_env(cls, name: str, env: Any, env_handle: EnvHandle) -> "TaskSource":
        spec, env_count = env_handle.pool.spec, len(env_handle.training_env_indices)
        config = TaskConfig(name, get_registered_id(env), env_count, spec.features)
        return cls(config, spec, env_handle)

    @classmethod
    def from_dataset(
        cls, name: str, env: Any, env_handle: EnvHandle | None, dataset_path: Any
    ) -> "TaskSource":
        from rollick.datasets.table import read_rollout  # it imports the table readers

        env_spec = env_handle.pool.spec if env_handle else None
        spec, dataset = read_rollout(to_path(dataset_path), env_spec)
        config = TaskConfig(name, get_registered_id(env), 1, [DATASET_FEATURE])
        return cls(config, spec, env_handle, dataset)

    @property
    def default_target(self) -> float | None:
        """A reward threshold says nothing about a metric, or about a constrained policy."""
        objective, eval_env_handle = self.objective, self.eval_env_handle
        if self.dataset is not None or objective.select_by != RETURN_KEY or objective.constraints:
            return None
        return (eval_env_handle.pool.spec if eval_env_handle else self.env_spec).reward_threshold


class ExecutionConfig(NamedTuple):
    """Where the environments run. A run without Ray workers does not import their code."""

    process_count: int | None
    cluster: "ClusterConfig | None" = None
    timeout: float | None = None  # of a call in a local worker process

    @classmethod
    def from_arguments(
        cls, processes: int | None, workers: int | None, cluster: str | None, timeout: float | None
    ) -> "ExecutionConfig":
        if workers is None and cluster is None:
            return cls(processes, timeout=timeout)
        from rollick.distributed.cluster import ClusterConfig

        cluster_config = ClusterConfig.from_arguments(workers, cluster, timeout)
        if processes is not None:
            raise Error("Give processes for this machine, or workers for Ray, but not both.")
        return cls(None, cluster_config)

    def open_env(
        self,
        env: Any,
        env_count: int | None,
        get_default_env_count: Callable[[TaskSpec], int],
        features: Collection[str],
        is_resumed: bool = False,
        info_spec: InfoSpec | None = None,
        obs_encoding: ObservationEncoding | None = None,
    ) -> contextlib.AbstractContextManager[EnvHandle]:
        if not self.cluster:
            return open_env(
                env,
                env_count,
                get_default_env_count,
                self.process_count,
                features,
                self.timeout,
                is_resumed,
                info_spec=info_spec,
                obs_encoding=obs_encoding,
            )
        from rollick.distributed.env_pool import open_remote_env

        return open_remote_env(
            env,
            env_count,
            get_default_env_count,
            self.cluster,
            features,
            info_spec=info_spec,
            obs_encoding=obs_encoding,
        )


def to_env_list(env: Any) -> list[Any]:
    """Return the `env` argument as a list with one entry for each task."""
    envs = env if isinstance(env, list) else [env]
    validate_number("The number of environments", len(envs), 1, MAX_TASKS, integer=True)
    instance_ids = [id(each) for each in envs if hasattr(each, "unwrapped") and not callable(each)]
    if len(set(instance_ids)) < len(instance_ids):
        raise Error(
            "One environment instance cannot be two tasks. Create a second, or pass a function."
        )
    return envs


def to_eval_env_list(eval_env: Any, task_count: int) -> list[Any] | None:
    """Return the `eval_env` argument as a list with one entry for each task, or None.

    An entry of None leaves that task to be evaluated on its training environment.
    """
    if eval_env is None:
        return None
    eval_envs = eval_env if isinstance(eval_env, list) else [eval_env]
    if len(eval_envs) != task_count:
        raise Error(
            f"eval_env has {len(eval_envs)} environments, for {task_count} "
            f"task{'s' * (task_count > 1)}. Give a list with one for each task."
        )
    return eval_envs


def get_task_names(envs: Sequence[Any]) -> list[str]:
    """Return a unique name for each task: duplicates are suffixed with their index."""
    names = [get_source_name(env) for env in envs]
    counts = collections.Counter(names)
    return [name if counts[name] == 1 else f"{name} #{index}" for index, name in enumerate(names)]


def is_dataset_path(source: Any) -> bool:
    is_path = isinstance(source, str | os.PathLike)
    return is_path and os.fspath(source).lower().removesuffix(".gz").endswith(DATASET_SUFFIXES)


def get_dataset_paths(envs: list[Any], log: Any) -> list[Any]:
    """Return one dataset path for each task, or an empty list, from `env` and `log`."""
    paths = [env for env in envs if is_dataset_path(env)] if log is None else log
    paths = paths if isinstance(paths, list) else [paths]
    if len(paths) not in (0, len(envs)):
        raise Error(f"Give a log for each of the {len(envs)} tasks, or for none.")
    return paths


@contextlib.contextmanager
def prefix_task_errors(name: str, task_count: int) -> Iterator[None]:
    """With several tasks, add the task's name to the message of an `Error` from the block."""
    try:
        yield
    except Error as error:
        if task_count > 1:
            error.args = (f"Task {name}: {error}",)
        raise


def read_env_specs(
    envs: list[Any], obs_encoding: ObservationEncoding | None = None
) -> tuple[list[Any], list[EnvSpec]]:
    """Open each environment once.

    Returns:
        The environments to use from now on, in which JAX environments are replaced by handles that
        share their compiled code, and the spec of each.
    """
    reusable_envs, specs = [], []
    for name, env in zip(get_task_names(envs), envs, strict=True):
        with (
            prefix_task_errors(name, len(envs)),
            open_env(env, None, lambda _: 1, None, obs_encoding=obs_encoding) as handle,
        ):
            reusable_envs.append(handle.pool if isinstance(handle.pool, CompiledEnvHandle) else env)
            specs.append(handle.pool.spec)
    return reusable_envs, specs


def open_task_sources(
    stack: contextlib.ExitStack,
    envs: list[Any],
    dataset_paths: list[Any],
    select_agent: Callable[[tuple[TaskSpec, ...]], Agent],
    env_count: int | None,
    execution: ExecutionConfig,
    *,
    objective: Objective = DEFAULT_OBJECTIVE,
    eval_envs: list[Any] | None = None,
    obs_encoding: ObservationEncoding | None = None,
) -> list[TaskSource]:
    """Open the tasks of a new run. `stack` closes their environments."""
    names, task_specs = get_task_names(envs), list[TaskSpec]()
    if len(envs) > 1 and not dataset_paths:
        # The default environment count depends on the agent, which depends on all the tasks.
        envs, env_specs = read_env_specs(envs, obs_encoding)
        task_specs = [spec.task_spec for spec in env_specs]

    def get_default_env_count(task_spec: TaskSpec) -> int:
        return select_agent(tuple(task_specs or [task_spec])).collection.copies

    def open_handle(env: Any) -> EnvHandle:
        return stack.enter_context(
            execution.open_env(
                env,
                env_count,
                get_default_env_count,
                ENV_FEATURES,
                info_spec=objective.info_spec,
                obs_encoding=obs_encoding,
            )
        )

    sources, absent = [], [None] * len(envs)
    for name, env, path, eval_env in zip(
        names, envs, dataset_paths or absent, eval_envs or absent, strict=True
    ):
        with prefix_task_errors(name, len(envs)):
            if path is None:
                source = TaskSource.from_env(name, env, open_handle(env))
            else:
                if env is path and eval_env is not None:  # it supplies the spaces too
                    env = eval_env
                source = TaskSource.from_dataset(
                    name, env, None if env is path else open_handle(env), path
                )
            source = source._replace(objective=objective)
            sources.append(_add_eval_env(stack, source, env, eval_env, execution))
    return sources


def reopen_task_source(
    stack: contextlib.ExitStack,
    name: str,
    env: Any,
    stored: TaskConfig,
    execution: ExecutionConfig,
    *,
    objective: Objective = DEFAULT_OBJECTIVE,
    eval_env: Any = None,
    obs_encoding: ObservationEncoding | None = None,
) -> TaskSource:
    """Open a task of a resumed run, with the environment count and features that it had."""
    env_count = stored.env_count if execution.cluster else None  # or Ray would round it up
    env_handle = stack.enter_context(
        execution.open_env(
            env,
            env_count,
            lambda _: stored.env_count,
            stored.features,
            is_resumed=True,
            info_spec=objective.info_spec,
            obs_encoding=obs_encoding,
        )
    )
    source = TaskSource.from_env(name, env, env_handle)._replace(objective=objective)
    if source.config.env_count != stored.env_count:
        raise Error(
            f"The run trains on {stored.env_count} parallel environments, but this env gives "
            f"{source.config.env_count}. Pass the environment in the way that it was passed before."
        )
    if missing_features := set(stored.features) - set(source.config.features):
        raise Error(
            f"The run uses {' and '.join(sorted(missing_features))}, which this environment lacks. "
            "Use one environment throughout."
        )
    return _add_eval_env(stack, source, env, eval_env, execution)


def _add_eval_env(
    stack: contextlib.ExitStack,
    source: TaskSource,
    env: Any,
    eval_env: Any,
    execution: ExecutionConfig,
) -> TaskSource:
    """Open `eval_env`, and raise `Error` unless the policies of `source` can act in it."""
    if eval_env is None or eval_env is env:
        return source
    assert source.env_handle
    # With as many instances as in training, both use one compiled actor.
    spec, env_count = source.env_spec, len(source.env_handle.training_env_indices)
    if isinstance(eval_env, AnyEnv | CompiledEnvHandle) or env_count == 1:
        execution = ExecutionConfig(None, timeout=execution.timeout)
    try:
        handle = stack.enter_context(
            execution.open_env(
                eval_env,
                None,
                lambda _: env_count,
                [feature for feature in spec.features if feature != "goals"],
                info_spec=source.objective.info_spec,
                obs_encoding=spec.obs_codec.encoding,
            )
        )
    except Error as error:
        error.args = (f"eval_env: {error}",)
        raise
    validate_same_spaces(spec, handle.pool.spec, "the training environment", "eval_env")
    if spec.mask_source and not handle.pool.spec.mask_source:
        raise Error("The training environment has action masks, but eval_env has none. Add them.")
    return source._replace(eval_env_handle=handle)
