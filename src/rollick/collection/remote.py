"""Collects from Ray workers, which act and step, and return whole rollouts."""

import math
import time

import jax
import numpy as np

from rollick.collection.host import HostCollector
from rollick.collection.validation import validate_masks, validate_training_steps
from rollick.distributed.env_pool import RayEnvPool
from rollick.distributed.rollout_worker import RemoteSteps, RolloutRequest
from rollick.envs.action_log import EnvReset
from rollick.envs.pools.base import EnvStep
from rollick.networks.model import ActorWeights
from rollick.types import Transition


class RemoteCollector(HostCollector):
    """It has `HostCollector`'s state, so a run resumes on any number of workers, or on none."""

    pool: RayEnvPool

    def collect_rollout(
        self, actor_weights: ActorWeights, max_steps: float, deadline: float
    ) -> Transition | None:
        active_count, previous_step_count = (
            len(self._start_rollout().rows),
            self.statistics.step_count,
        )
        full_size = self._count_time_steps(active_count) * active_count
        requested_count = int(min(full_size, max_steps - previous_step_count))
        if requested_count <= 0 or time.monotonic() > deadline:
            return None
        request = self._create_request(actor_weights, active_count, requested_count, deadline)
        steps, next_obs = self.pool.collect_rollout(request)
        self.timer.record_phase("simulator" if previous_step_count else "start-up")

        step_count = min(requested_count, steps.reward.size)
        obs, latest_obs = steps.obs.select_rows(np.s_[:-1]), steps.obs.select_rows(-1).copy_rows()
        if step_count:
            validate_training_steps(
                self.env_spec,
                obs=obs,
                next_obs=next_obs,
                reward=steps.reward,
                previous_step_count=previous_step_count,
                step_count=step_count,
            )
        self._record_steps(steps, request.is_scheduled[: len(steps.reward)])
        if step_count < requested_count:  # the workers stopped at the deadline, or at these errors
            self._validate_reset_obs(latest_obs)
            validate_masks(self.env_spec, latest_obs, f"after step {self.statistics.step_count}")
        if step_count < full_size:
            return None

        self._obs, states = latest_obs, steps.recurrent_state
        self._recurrent_state = None if states is None else states[-1].copy()
        resets = [
            EnvReset(env_index, request.episode_seeds[t, env_index], step_offset=t + 1)
            for t, env_index in np.argwhere(steps.terminated | steps.truncated).tolist()
        ]
        self._action_log = self._action_log.append_rollout(steps.env_action, resets)
        info_values = None if np.isnan(steps.info_values).all() else steps.info_values
        rollout = self._finish_rollout(
            EnvStep(next_obs, steps.reward, steps.terminated, steps.truncated, None, info_values),
            obs=obs,
            action=steps.action,
            log_prob=steps.log_prob,
            recurrent_state=None if states is None else states[:-1],
        )
        self.timer.record_phase("simulator")
        return rollout

    def _create_request(
        self, actor_weights: ActorWeights, env_count: int, step_count: int, deadline: float
    ) -> RolloutRequest:
        length = math.ceil(step_count / env_count)
        return RolloutRequest(
            model=self.config.model,
            actor_weights=jax.device_get(actor_weights),
            recurrent_state=self._recurrent_state,
            noise=self._draw_noise(length, self.statistics.step_count)[:, :env_count],
            episode_seeds=self._draw_episode_seeds(length, env_count),
            is_scheduled=np.arange(length * env_count).reshape(length, -1) < step_count,
            seconds=deadline - time.monotonic(),
        )

    def _record_steps(self, steps: RemoteSteps, is_taken: np.ndarray) -> None:
        """Update the statistics, in one segment for each time step at which episodes ended."""
        # As in `HostCollector`, an incomplete time step counts its steps but not its episodes.
        is_done = (steps.terminated | steps.truncated) & is_taken.all(1, keepdims=True)
        start = 0
        for stop in (np.flatnonzero(is_done.any(1)) + 1).tolist():
            self._add_segment(steps.reward[start:stop], is_taken[start:stop])
            self._end_episodes(np.flatnonzero(is_done[stop - 1]))
            start = stop
        self._add_segment(steps.reward[start:], is_taken[start:])

    def _add_segment(self, rewards: np.ndarray, is_taken: np.ndarray) -> None:
        self.statistics.step_count += int(is_taken.sum())
        active = slice(is_taken.shape[1])
        self._step_counts[active] += is_taken.sum(0)
        # `cumsum` adds in order of time, so the returns equal those of a replay, bit for bit.
        self._returns[active] = np.vstack([self._returns[active], rewards]).cumsum(0)[-1]
