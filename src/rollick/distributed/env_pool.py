"""Environment instances that are divided evenly among Ray workers."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rollick.distributed.cluster import ClusterConfig
from rollick.distributed.jobs import MAX_ATTEMPTS
from rollick.distributed.rollout_worker import RemoteSteps, RolloutRequest, RolloutWorker
from rollick.distributed.worker import WorkerLostError, start_workers
from rollick.envs.action_log import MAX_LOGGED_STEPS, ActionLog
from rollick.envs.attributes import Attributes
from rollick.envs.factory import MAX_ENV_COUNT, EnvHandle, open_env
from rollick.envs.info import InfoSpec
from rollick.envs.normalization import create_unnormalized_env
from rollick.envs.pools.base import ASSIGN_VARIABLES, EnvStep, ShardedEnvPool, WorkerRequest
from rollick.envs.pools.serial import SerialEnvPool
from rollick.envs.probe import InstanceDependence, find_instance_dependence, probe_env
from rollick.envs.protocol import AnyEnv
from rollick.envs.shared_variables import Assignment, VariablePath, VariableTracker
from rollick.envs.source import create_env_factory, make_serializable
from rollick.envs.spec import EnvSpec, ObservationBatch
from rollick.errors import Error, validate_number
from rollick.spaces.encoding import ObservationEncoding
from rollick.spaces.task_spec import TaskSpec

CLOSE_TIMEOUT_SECONDS = 5
REPLY_MARGIN_SECONDS = 120  # added to the timeouts of the environment calls in a request


class RemoteRollout(NamedTuple):
    """The time steps that all workers completed."""

    steps: RemoteSteps
    next_obs: ObservationBatch  # [time, env]


@contextlib.contextmanager
def open_remote_env(
    source: Any,
    env_count: int | None,
    get_default_env_count: Callable[[TaskSpec], int],
    config: ClusterConfig,
    features: Collection[str],
    info_spec: InfoSpec | None = None,
    obs_encoding: ObservationEncoding | None = None,
) -> Iterator[EnvHandle]:
    """Like `open_env`, but the instances run on the Ray workers that `config` describes."""
    if env_count is not None:
        validate_number("envs", env_count, 1, MAX_ENV_COUNT, integer=True)
    # One local instance supplies the spaces, and the goal functions.
    with contextlib.ExitStack() as local_stack:
        local = local_stack.enter_context(
            open_env(
                source,
                None,
                lambda _: 1,
                None,
                features,
                info_spec=info_spec,
                obs_encoding=obs_encoding,
            )
        )
        if isinstance(source, AnyEnv) or not isinstance(local.pool, SerialEnvPool):
            raise Error(
                "Workers create their own instances of a plain Gymnasium environment, so pass its "
                "id, file or function. Run vector, JAX and Atari environments without workers."
            )
        spec, first_env = local.pool.spec, local.pool.envs[0]
        if not spec.goals:
            local_stack.close()
        create_env = functools.partial(
            create_unnormalized_env, create_env_factory(make_serializable(source))
        )
        dependence = None if env_count == 1 else probe_env(create_env, spec)
        if dependence is InstanceDependence.EPISODE_ORDER:
            env_count = 1
        elif dependence is InstanceDependence.SHARED_STATE:
            env_count = min(env_count or MAX_ENV_COUNT, config.worker_count)
        elif env_count is None:
            shard_size = math.ceil(get_default_env_count(spec.task_spec) / config.worker_count)
            env_count = min(shard_size * config.worker_count, MAX_ENV_COUNT)
        tracker = VariableTracker(create_env, first_env)
        with contextlib.closing(RayEnvPool(config, tracker, spec, env_count)) as pool:
            pool.synchronize_variables()
            if dependence and env_count > 1 and find_instance_dependence(pool):
                raise Error(
                    f"The environment cannot run in parallel, even in separate processes: "
                    f"{dependence.value}. Use envs=1."
                )
            note = f"Stepping {env_count} instance{'s' * (env_count > 1)} on {len(pool.workers)} "
            note += "workers" if len(pool.workers) > 1 else "worker"
            first_evaluation_index = 0 if dependence or env_count == 1 else env_count
            yield local._replace(
                pool=pool,
                training_env_indices=range(env_count),
                evaluation_env_indices=range(
                    first_evaluation_index, first_evaluation_index + env_count
                ),
            ).add_notes(f"{note}, since {dependence.value}." if dependence else f"{note}.")


class RayEnvPool(ShardedEnvPool):
    """Training instance i, and evaluation instance i, run on worker `i % worker_count`.

    A lost worker is replaced, and its episodes are replayed from one `ActionLog` per instance.
    """

    is_remote = True

    def __init__(
        self, config: ClusterConfig, tracker: VariableTracker, spec: EnvSpec, env_count: int
    ):
        """`env_count` is the number of training instances."""
        self.spec, self._timeout, self._env_count = spec, config.timeout, env_count
        self.parallel_env_count = min(config.worker_count, env_count)
        create_worker = functools.partial(RolloutWorker, tracker.roots, spec)
        self.workers = start_workers(config, self.parallel_env_count, create_worker)
        self._action_logs: dict[int, ActionLog] = {}
        self._attributes: dict[str, Any] = {}
        self._seen_info_keys: set[str] = set()  # so that they outlast a lost worker
        self._tracker = tracker
        self._unsent_assignments = tracker.get_initial_assignments()
        self._sent_assignments: dict[VariablePath, Assignment] = {}  # for replacement workers

    def synchronize_variables(self) -> None:
        assignments = self._unsent_assignments + self._tracker.read_changes()
        self._unsent_assignments = []
        for assignment in assignments:  # re-inserted, so that they stay in order of time
            self._sent_assignments.pop(assignment.path, None)
            self._sent_assignments[assignment.path] = assignment
        if assignments:
            self.broadcast_call(ASSIGN_VARIABLES, assignments=assignments)

    def broadcast_call(self, method: str, **arguments: Any) -> list[Any]:
        request = WorkerRequest(method, arguments)
        return self.send_requests(dict.fromkeys(range(len(self.workers)), request))

    def assign_attributes(self, attributes: Attributes) -> None:
        super().assign_attributes(attributes)
        self._attributes.update(attributes)
        for env_index, action_log in self._action_logs.items():
            self._action_logs[env_index] = action_log.append_attributes(attributes)

    def get_seen_info_keys(self) -> set[str]:
        self._seen_info_keys |= super().get_seen_info_keys()
        return self._seen_info_keys

    def get_worker_index(self, env_index: int) -> int:
        return env_index % self._env_count % len(self.workers)

    def send_requests(self, requests: dict[int, WorkerRequest]) -> list[Any]:
        calls = {
            index: self.workers[index].submit_call(request.method, **request.arguments)
            for index, request in requests.items()
        }
        return [self._receive_reply(index, requests[index], call) for index, call in calls.items()]

    def reset_envs(self, env_indices: Sequence[int], seeds: Sequence[int]) -> ObservationBatch:
        obs = super().reset_envs(env_indices, seeds)
        for env_index, seed in zip(env_indices, seeds, strict=True):
            self._action_logs[env_index] = ActionLog.from_seeds([seed], self._attributes)
        return obs

    def step_envs(self, env_indices: Sequence[int], actions: np.ndarray) -> EnvStep:
        step = super().step_envs(env_indices, actions)
        for row, env_index in enumerate(env_indices):
            if step.terminated[row] or step.truncated[row]:
                del self._action_logs[env_index]  # its next use is a reset
            else:
                self._log_actions(env_index, actions[row : row + 1])
        return step

    def collect_rollout(self, request: RolloutRequest) -> RemoteRollout:
        """Run `request` on the first training instances, and merge the workers' responses."""
        responses, order = self.call_workers(
            "collect_rollout",
            range(request.noise.shape[1]),
            lambda rows: {"request": request.select_envs(rows)},
        )
        skipped_count = len(request.noise) - min(reply.time_step_count for reply in responses)

        def merge_shards(*shards: np.ndarray) -> np.ndarray:
            length = len(shards[0]) - skipped_count
            return np.concatenate([shard[:length] for shard in shards], 1).take(order, 1)

        shards = (RemoteRollout(reply.steps, reply.compute_next_obs()) for reply in responses)
        rollout: RemoteRollout = jax.tree.map(merge_shards, *shards)
        for env_index, is_done in enumerate((rollout.steps.terminated | rollout.steps.truncated).T):
            episode_start = np.flatnonzero(is_done).max(initial=-1) + 1
            if episode_start:
                seed = request.episode_seeds[episode_start - 1, env_index]
                self._action_logs[env_index] = ActionLog.from_seeds([seed], self._attributes)
            self._log_actions(env_index, rollout.steps.env_action[episode_start:, env_index])
        return rollout

    def close(self) -> None:
        """Close the instances, and stop the workers."""
        calls = [worker.submit_call("close") for worker in self.workers if worker.is_ready]
        with contextlib.suppress(Exception):
            self.workers[0].ray.get(calls, timeout=CLOSE_TIMEOUT_SECONDS)
        for worker in self.workers:
            worker.stop_actor()

    def _log_actions(self, env_index: int, actions: np.ndarray) -> None:
        """Append `actions`, [time, action], to one instance's log."""
        if len(actions):
            action_log = self._action_logs[env_index]
            self._action_logs[env_index] = action_log.append_rollout(actions[:, None].copy(), ())

    def _receive_reply(self, worker_index: int, request: WorkerRequest, call: Any) -> Any:
        """The work of a lost worker is discarded and repeated, so that nothing counts twice."""
        worker = self.workers[worker_index]
        env_call_count = len(request.arguments.get("env_indices", ()))
        if rollout_request := request.arguments.get("request"):
            env_call_count *= 2 * len(rollout_request.noise)  # a reset may follow each step
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                if attempt > 1:
                    worker.restart_actor()
                    self.notes = ("A worker died or hung, and was replaced.",)
                    # The last attempt uses new episodes, in case the logged ones cause the crash.
                    self._restore_worker(worker_index, restart_episodes=attempt == MAX_ATTEMPTS)
                    call = worker.submit_call(request.method, **request.arguments)
                # A worker exits by itself at the timeout, unless it is suspended or unreachable.
                timeout = REPLY_MARGIN_SECONDS + self._timeout * env_call_count
                return worker.receive_result(call, timeout)
            except WorkerLostError:
                continue
        raise Error(
            f"A worker died or hung {MAX_ATTEMPTS} times in a row. Either the environment crashes, "
            f"or one call of it exceeds the timeout of {self._timeout:g} s. Any traceback is above."
        )

    def _restore_worker(self, worker_index: int, restart_episodes: bool) -> None:
        action_logs = {}
        for env_index, action_log in self._action_logs.items():
            if self.get_worker_index(env_index) == worker_index:
                if restart_episodes or not action_log.is_complete:
                    action_log = ActionLog.from_seeds(
                        (action_log.seeds + 1) % 2**31, self._attributes
                    )
                action_logs[env_index] = action_log
        self._action_logs |= action_logs
        worker = self.workers[worker_index]
        call = worker.submit_call(ASSIGN_VARIABLES, list(self._sent_assignments.values()))
        worker.receive_result(call, REPLY_MARGIN_SECONDS)
        call = worker.submit_call("restore_episodes", action_logs, self._attributes)
        worker.receive_result(call, self._timeout * MAX_LOGGED_STEPS)
