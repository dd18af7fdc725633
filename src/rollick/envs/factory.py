"""Opens an environment: decides how many instances to create, and in which processes."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rollick.envs import atari
from rollick.envs.goals import create_goal_functions
from rollick.envs.info import InfoSpec
from rollick.envs.inspection import read_env_spec
from rollick.envs.normalization import create_unnormalized_env, disable_running_normalization
from rollick.envs.pools.base import EnvPool
from rollick.envs.pools.gymnasium_vector import GymnasiumVectorPool
from rollick.envs.pools.optional_worker import OptionalWorkerPool
from rollick.envs.pools.serial import SerialEnvPool
from rollick.envs.pools.subprocess import SubprocessEnvPool
from rollick.envs.probe import InstanceDependence, find_instance_dependence, get_global_random_state
from rollick.envs.protocol import AnyEnv, CompiledEnv, CompiledEnvHandle
from rollick.envs.shared_variables import VariableTracker
from rollick.envs.source import create_env_factory
from rollick.envs.spec import ENV_FEATURES
from rollick.envs.user_code import DEFAULT_TIMEOUT_SECONDS, close_env
from rollick.errors import Error, validate_number
from rollick.spaces.encoding import ObservationEncoding
from rollick.spaces.goals import GoalFunctions, GoalIndices
from rollick.spaces.task_spec import TaskSpec
from rollick.system import get_cpu_count

MAX_ENV_COUNT = 4096
TIMED_STEP_COUNT = 5
MIN_SECONDS_PER_REQUEST = 1e-3  # of stepping in each process, to outweigh the communication
# The time of one step of all instances above which one worker on an idle core pays. Its unit is a
# call of a pool with no instances, since the cost of communication scales with the processor too.
MIN_RELATIVE_COST_FOR_IDLE_CORE = 100
MAX_PROCESSES_PER_CORE = 4  # for a simulator that mostly waits


class EnvHandle(NamedTuple):
    """An opened environment."""

    pool: EnvPool | CompiledEnvHandle
    training_env_indices: range
    evaluation_env_indices: range  # equal to `training_env_indices` if there are no other instances
    notes: tuple[str, ...] = ()  # for the user, on how the environment is run
    goal_functions: GoalFunctions | None = None

    def add_notes(self, *notes: str) -> "EnvHandle":
        """Return a handle with `notes` appended."""
        return self._replace(notes=(*self.notes, *notes))


@contextlib.contextmanager
def open_env(
    source: Any,
    env_count: int | None,
    get_default_env_count: Callable[[TaskSpec], int],
    process_count: int | None,
    features: Collection[str] = ENV_FEATURES,
    timeout: float | None = None,
    is_resumed: bool = False,
    info_spec: InfoSpec | None = None,
    obs_encoding: ObservationEncoding | None = None,
) -> Iterator[EnvHandle]:
    """Yield the opened environment, and afterwards close every instance that was created here.

    Args:
        source: Any environment source.
        env_count: The user's `envs`, or None.
        get_default_env_count: Called if `env_count` is None.
        process_count: The user's `processes`, or None to decide by timing the environment.
        features: The members of `ENV_FEATURES` to look for.
        timeout: The seconds that one call of an instance may take if there are several
            processes, or None for the default.
        is_resumed: Whether the default count is a saved run's, and so cannot be reduced.
        info_spec: The keys to read from `info`. By default only the optional ones are.
        obs_encoding: That of an existing policy or run, or None to detect it.

    Raises:
        Error: If the environment cannot be created, or not with these counts.
    """
    for name, value in ("envs", env_count), ("processes", process_count):
        if value is not None:
            validate_number(name, value, 1, MAX_ENV_COUNT, integer=True)
    timeout = DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout
    validate_number("timeout", timeout, 0.1, 1e6)
    info_spec = info_spec or InfoSpec()
    is_user_instance = isinstance(source, AnyEnv | CompiledEnvHandle)
    instance = source.env if isinstance(source, CompiledEnvHandle) else source
    create_env: Any = (lambda: instance) if is_user_instance else create_env_factory(source)
    with contextlib.ExitStack() as stack:
        env = create_env()
        if not is_user_instance:
            stack.callback(close_env, env)
        if "pixels" in features and atari.needs_preprocessing(source, env):
            env_count = env_count or get_default_env_count(atari.read_game_spec(env).task_spec)
            yield _open_atari_game(stack, env, env_count, process_count, info_spec)
            return

        if disabled_wrappers := disable_running_normalization(env):
            create_env = functools.partial(create_unnormalized_env, create_env)
        spec = read_env_spec(env, source, features, obs_encoding)._replace(info=info_spec)
        if isinstance(env, CompiledEnv):
            compiled_env = CompiledEnvHandle(env, spec, source)
            if isinstance(source, CompiledEnvHandle):
                compiled_env = source.reopen_env(info_spec, spec.obs_codec)
            count = env_count or get_default_env_count(spec.task_spec)
            handle = EnvHandle(compiled_env, range(count), range(count, 2 * count))
        elif isinstance(env, VectorEnv):
            vector_pool = GymnasiumVectorPool(env, spec)
            handle = _wrap_existing_env(vector_pool, env.num_envs, env_count, process_count)
        else:
            pool = stack.enter_context(
                contextlib.closing(SerialEnvPool(create_env, spec, {0: env}))
            )
            count = 1 if is_user_instance else env_count or get_default_env_count(spec.task_spec)
            if count == 1:
                handle = _wrap_existing_env(pool, 1, env_count, process_count)
            else:
                handle = _create_env_pool(
                    stack,
                    pool,
                    count,
                    bool(env_count) or is_resumed,
                    process_count,
                    timeout,
                    is_resumed,
                )

        if disabled_wrappers:
            handle = handle.add_notes(
                f"Turned off {', '.join(disabled_wrappers)}, whose running statistics cannot be "
                "saved. rollick normalizes by itself: the policy takes raw observations, and "
                "scores are in raw rewards."
            )
        if spec.goals:
            handle = handle._replace(goal_functions=create_goal_functions(env, spec.obs_codec))
        elif "goals" in features and GoalIndices.from_codec(spec.obs_codec):
            handle = handle.add_notes(
                "There are goals but no compute_reward method, so hindsight is not possible."
            )
        yield handle


def _open_atari_game(
    stack: contextlib.ExitStack,
    game: Any,
    env_count: int,
    thread_count: int | None,
    info_spec: InfoSpec,
) -> EnvHandle:
    if atari.supports_vector_env(game):
        vector_env = atari.create_vector_env(game, env_count, thread_count)
    else:
        create_env = functools.partial(atari.create_single_env, game.spec)
        vector_env = SyncVectorEnv([create_env] * env_count)
    stack.callback(close_env, vector_env)
    pool = GymnasiumVectorPool(vector_env, atari.read_game_spec(game)._replace(info=info_spec))
    return EnvHandle(pool, range(env_count), range(env_count))


def _wrap_existing_env(
    pool: EnvPool, instance_count: int, env_count: int | None, process_count: int | None
) -> EnvHandle:
    if env_count not in (None, instance_count) or process_count not in (None, 1):
        raise Error(
            f"This environment has a fixed number of instances, {instance_count}, so it cannot "
            f"use envs={env_count} and processes={process_count}. Leave both out, or pass a "
            "function that creates one environment."
        )
    return EnvHandle(pool, range(instance_count), range(instance_count))


class _StepTiming(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    overhead_seconds: float  # of a call that steps no instance


class _Inspection(NamedTuple):
    """What two temporary instances revealed."""

    dependence: InstanceDependence | None
    modified_variable: str | None  # a shared variable that the environment itself writes
    fastest_process_count: int = 1
    may_use_idle_core: bool = False


def _create_env_pool(
    stack: contextlib.ExitStack,
    local_pool: SerialEnvPool,
    env_count: int,
    is_count_explicit: bool,
    process_count: int | None,
    timeout: float,
    is_resumed: bool,
) -> EnvHandle:
    tracker = VariableTracker(local_pool.create_env, local_pool.envs[0])
    try:
        second_env = local_pool.create_env()
        if second_env.unwrapped is local_pool.envs[0].unwrapped:
            raise Error("Making the environment again returned the same object.")
    except Error as error:
        if is_count_explicit or process_count not in (None, 1):
            raise Error(f"{error}\nIf it can exist only once, use envs=1.") from error
        note = f"Using one instance of the environment. {error}"
        return EnvHandle(local_pool, range(1), range(1), (note,))
    inspection = _inspect_temporary_instances(local_pool, second_env, tracker, env_count)

    if dependence := inspection.dependence:
        if dependence is InstanceDependence.SHARED_STATE and is_count_explicit:
            isolated_pool = _isolate_instances(local_pool, tracker, env_count, timeout)
            if isolated_pool:
                stack.callback(isolated_pool.close)
                note = f"Stepping each instance in its own process, since {dependence.value}."
                return EnvHandle(isolated_pool, range(env_count), range(env_count), (note,))
        if is_resumed:  # only a run of 0.7.0 or earlier has several such instances
            note = (
                f"The run keeps its {env_count} instances, although {dependence.value}. For one "
                "instance, start a new run with warm_start."
            )
            return EnvHandle(local_pool, range(env_count), range(env_count, 2 * env_count), (note,))
        note = f"Using one instance of the environment, since {dependence.value}."
        return EnvHandle(local_pool, range(1), range(1), (note,))

    handle = EnvHandle(local_pool, range(env_count), range(env_count, 2 * env_count))
    chosen_count = min(process_count or inspection.fastest_process_count, env_count)
    if chosen_count == 1:
        if inspection.may_use_idle_core and not (process_count or inspection.modified_variable):
            optional_pool = OptionalWorkerPool(local_pool, tracker, timeout)
            stack.callback(optional_pool.close)
            return handle._replace(pool=optional_pool)
        return handle
    if inspection.modified_variable:
        return handle.add_notes(
            "Stepping in this process only. The environment modifies the shared variable "
            f"{inspection.modified_variable!r}, of which each process would have its own copy."
        )
    try:
        pool = SubprocessEnvPool(local_pool, tracker, chosen_count, timeout)
    except Error as error:
        if process_count:
            raise
        return handle.add_notes(f"Stepping in this process only. {error}")
    stack.callback(pool.close)
    return handle._replace(pool=pool).add_notes(f"Stepping in {chosen_count} processes.")


def _inspect_temporary_instances(
    local_pool: SerialEnvPool, new_env: Any, tracker: VariableTracker, env_count: int
) -> _Inspection:
    """Probe and time `new_env` and one more instance, and close both.

    No result of the run can depend on this, since the run uses other instances.
    """
    modified_on_creation = tracker.find_modified_variable()
    pool = SerialEnvPool(local_pool.create_env, local_pool.spec, {0: new_env})
    with contextlib.ExitStack() as stack:
        stack.callback(close_env, new_env)
        stack.callback(pool.close)
        if dependence := find_instance_dependence(pool):
            tracker.read_changes()
            return _Inspection(dependence, None)
        tracker.read_changes()  # lazy initialization is complete by now, and does not count
        random_state = get_global_random_state()
        timing = _time_steps(pool)
        # Which instances share a process would change what each draws from a global generator.
        uses_global_generator = get_global_random_state() != random_state
        modified_variable = tracker.find_modified_variable()
    modified_variable = modified_on_creation or modified_variable
    if not timing:
        return _Inspection(None, modified_variable)
    relative_cost = env_count * (timing.wall_seconds / timing.overhead_seconds - 1)
    may_use_idle_core = (
        relative_cost > MIN_RELATIVE_COST_FOR_IDLE_CORE and not uses_global_generator
    )
    return _Inspection(
        None, modified_variable, _estimate_process_count(timing, env_count), may_use_idle_core
    )


def _isolate_instances(
    local_pool: SerialEnvPool, tracker: VariableTracker, env_count: int, timeout: float
) -> SubprocessEnvPool | None:
    """Return a pool with one process per instance, or None if the instances still interfere."""
    with contextlib.ExitStack() as stack, contextlib.suppress(Error):
        pool = SubprocessEnvPool(local_pool, tracker, env_count, timeout, uses_main_process=False)
        stack.callback(pool.close)
        if not find_instance_dependence(pool):  # the state may be in a file, or behind a socket
            stack.pop_all()
            return pool
    return None


def _time_steps(pool: SerialEnvPool) -> _StepTiming | None:
    """Time the first instance of `pool`. Return None at a failure, which the run reports better."""
    rng, timings, is_done = np.random.default_rng(0), [], True
    try:
        for _ in range(TIMED_STEP_COUNT):
            if is_done:
                obs = pool.reset_envs([0], [0])
            actions = pool.spec.draw_random_actions(rng, obs)
            if not pool.spec.are_actions_legal(obs, actions):
                return None
            wall_start, cpu_start = time.perf_counter(), time.thread_time()
            step = pool.step_envs([0], actions)
            timings.append((time.perf_counter() - wall_start, time.thread_time() - cpu_start))
            obs, is_done = step.next_obs, step.terminated[0] or step.truncated[0]
    except Error:
        return None
    overheads = []
    for _ in range(2 * TIMED_STEP_COUNT):
        wall_start = time.perf_counter()
        pool.step_envs([], actions[:0])
        overheads.append(time.perf_counter() - wall_start)
    return _StepTiming(*min(timings), min(overheads))


def _estimate_process_count(timing: _StepTiming, env_count: int) -> int:
    """Return the number of processes that is fastest for a slow simulator."""
    wall_seconds, cpu_seconds, _ = timing
    processes_per_core = int(wall_seconds / max(cpu_seconds, wall_seconds / MAX_PROCESSES_PER_CORE))
    useful_count = int(env_count * wall_seconds / MIN_SECONDS_PER_REQUEST)
    max_count = max(1, min(get_cpu_count() * max(1, processes_per_core), env_count, useful_count))
    # The largest shard sets the speed, so use the fewest processes that achieve its size.
    return math.ceil(env_count / math.ceil(env_count / max_count))
