"""The object in a Ray worker: a shard of the environment instances, and the actor for them."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.backend import move_to_device
from rollick.envs.action_log import ActionLog
from rollick.envs.attributes import Attributes
from rollick.envs.pools.base import EnvStep
from rollick.envs.pools.serial import SerialEnvPool
from rollick.envs.shared_variables import Assignment, apply_assignments
from rollick.envs.spec import EnvSpec, ObservationBatch
from rollick.networks.actor_output import ActorOutput
from rollick.networks.model import ActorWeights, Model, compile_method
from rollick.policy import get_padded_batch_size, pad_batch


class RolloutRequest(NamedTuple):
    """The learner draws the noise and the seeds, so that no result depends on the sharding."""

    model: Model
    actor_weights: ActorWeights
    recurrent_state: np.ndarray | None  # [env, size]
    noise: np.ndarray  # [time, env, noise]
    episode_seeds: np.ndarray  # [time, env]; each is used only if an episode ends at its step
    is_scheduled: np.ndarray  # [time, env]; False only for the last instances of the last step
    seconds: float  # until the worker must stop

    def select_envs(self, indices: np.ndarray) -> "RolloutRequest":
        """Return the request for a subset of the instances."""
        state = self.recurrent_state
        return self._replace(
            recurrent_state=None if state is None else state[indices],
            noise=self.noise[:, indices],
            episode_seeds=self.episode_seeds[:, indices],
            is_scheduled=self.is_scheduled[:, indices],
        )


class RemoteSteps(NamedTuple):
    """Every array has the leading axes [time, env], and is zero at a step that was not taken."""

    obs: ObservationBatch  # has one more time step, to continue from
    recurrent_state: np.ndarray | None  # before the actor processes `obs`; likewise
    env_action: np.ndarray
    action: np.ndarray
    log_prob: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info_values: np.ndarray  # [time, env, key]; NaN where absent


class RolloutResponse(NamedTuple):
    """It omits the next observations, which are the following `obs` unless an episode ended."""

    steps: RemoteSteps
    time_step_count: int  # less than requested if the worker stopped early
    final_obs: ObservationBatch  # of the episodes that ended, ordered by time and then instance

    def compute_next_obs(self) -> ObservationBatch:
        """Return the successor of each observation, as [time, env]."""
        next_obs = self.steps.obs.select_rows(np.s_[1:]).copy_rows()
        next_obs.assign_rows(self.steps.terminated | self.steps.truncated, self.final_obs)
        return next_obs


class RolloutWorker(SerialEnvPool):
    """A pool that also keeps each instance's latest observation, to start a rollout from."""

    def __init__(self, roots: list[Any], spec: EnvSpec):
        """`roots` are those of a `VariableTracker`, of which the first is the factory."""
        super().__init__(roots[0], spec)
        self._roots = roots
        self._latest_obs: dict[int, ObservationBatch] = {}

    def reset_envs(self, env_indices: Sequence[int], seeds: Sequence[int]) -> ObservationBatch:
        obs = super().reset_envs(env_indices, seeds)
        self._store_observations(env_indices, obs)
        return obs

    def step_envs(self, env_indices: Sequence[int], actions: np.ndarray) -> EnvStep:
        step = super().step_envs(env_indices, actions)
        self._store_observations(env_indices, step.next_obs)
        return step

    def assign_variables(self, assignments: list[Assignment]) -> None:
        """Repeat the driver's changes to shared variables."""
        apply_assignments(self._roots, assignments)

    def restore_episodes(self, action_logs: dict[int, ActionLog], attributes: Attributes) -> None:
        """Replay the log of each instance, by index. An episode that diverges is restarted."""
        self.assign_attributes(attributes)
        for env_index, action_log in action_logs.items():
            # In a pool of its own, since each log has its own history of attributes.
            pool = SerialEnvPool(self.create_env, self.spec)
            if replayed := action_log.replay_episodes(pool, [env_index]):
                obs = replayed.obs
            else:
                pool.assign_attributes(attributes)
                obs = pool.reset_envs([env_index], action_log.seeds.tolist())
            self.envs |= pool.envs
            self._store_observations([env_index], obs)

    def collect_rollout(self, env_indices: list[int], request: RolloutRequest) -> RolloutResponse:
        """Act and step. It stops early at the deadline, or at an observation that is invalid."""
        deadline = time.monotonic() + request.seconds
        act, weights = compile_method(request.model, "act"), move_to_device(request.actor_weights)
        env_count, action_size = len(env_indices), request.model.tasks[0].action_size
        batch_size = get_padded_batch_size(env_count)
        steps = self._allocate_steps(env_indices, request)
        next_obs = self.spec.create_zero_obs(*steps.reward.shape)
        states, time_step_count = steps.recurrent_state, len(steps.reward)
        for t, active_count in enumerate(request.is_scheduled.sum(1).tolist()):
            if not active_count:
                break
            obs = steps.obs.select_rows(t)
            mask = self.spec.get_action_mask(obs)
            is_valid = np.isfinite(obs.rows).all() and (mask is None or mask.any(-1).all())
            if not is_valid or time.monotonic() >= deadline:
                time_step_count = t
                break
            inputs = obs.rows, request.noise[t], mask, None if states is None else states[t]
            packed = np.asarray(act(weights, *(pad_batch(batch, batch_size) for batch in inputs)))
            output = ActorOutput.unpack(packed[:active_count].copy(), action_size)
            index = np.s_[t, :active_count]
            steps.env_action[index] = output.env_action
            steps.action[index], steps.log_prob[index] = output.action, output.log_prob

            step = self.step_envs(env_indices[:active_count], output.env_action)
            steps.reward[index] = step.reward
            steps.terminated[index], steps.truncated[index] = step.terminated, step.truncated
            if step.info_values is not None:
                steps.info_values[index] = step.info_values
            next_obs.assign_rows(index, step.next_obs)
            steps.obs.assign_rows(np.s_[t + 1, :active_count], step.next_obs)
            is_done = step.terminated | step.truncated
            if len(finished := np.flatnonzero(is_done)):
                seeds = request.episode_seeds[t, finished].tolist()
                first_obs = self.reset_envs([env_indices[row] for row in finished], seeds)
                steps.obs.assign_rows((t + 1, finished), first_obs)
            if states is not None:
                states[t + 1, :active_count] = output.recurrent_state
                states[t + 1, finished] = 0
        final_obs = next_obs.select_rows(steps.terminated | steps.truncated)
        return RolloutResponse(steps, time_step_count, final_obs)

    def _allocate_steps(self, env_indices: list[int], request: RolloutRequest) -> RemoteSteps:
        length, env_count = shape = request.is_scheduled.shape
        obs = self.spec.create_zero_obs(length + 1, env_count)
        for row, env_index in enumerate(env_indices):
            obs.assign_rows((0, row), self._latest_obs[env_index])
        recurrent_state = None
        if request.recurrent_state is not None:
            recurrent_state = np.zeros((length + 1, *request.recurrent_state.shape), np.float32)
            recurrent_state[0] = request.recurrent_state
        action_shape = *shape, request.model.tasks[0].action_size
        return RemoteSteps(
            obs=obs,
            recurrent_state=recurrent_state,
            env_action=np.zeros(action_shape, np.float32),
            action=np.zeros(action_shape, np.float32),
            log_prob=np.zeros(shape, np.float32),
            reward=np.zeros(shape),
            terminated=np.zeros(shape, bool),
            truncated=np.zeros(shape, bool),
            info_values=self.spec.info.fill_absent_values(None, *shape),
        )

    def _store_observations(self, env_indices: Sequence[int], obs: ObservationBatch) -> None:
        for row, env_index in enumerate(env_indices):
            self._latest_obs[env_index] = obs.select_rows(row)
