"""Collects from Python environments, one time step at a time."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from rollick.backend import move_to_device
from rollick.collection.collector import (
    Collector,
    CollectorConfig,
    add_exploration_flags,
    allocate_observations,
    create_env_mismatch_error,
)
from rollick.collection.validation import (
    create_empty_mask_error,
    create_invalid_step_error,
    create_invalid_value_error,
    find_invalid_value,
)
from rollick.envs import staggering
from rollick.envs.action_log import MAX_LOGGED_STEPS, ActionLog, EnvReset
from rollick.envs.attributes import CHECKPOINT_KEY, Attributes, deserialize_values, serialize_values
from rollick.envs.pools.base import EnvPool, EnvStep
from rollick.envs.spec import ObservationBatch, RolloutCosts
from rollick.networks.actor_output import ActorOutput
from rollick.networks.model import ActorWeights, compile_method
from rollick.policy import get_padded_batch_size, pad_batch
from rollick.storage import tensor_file
from rollick.storage.tensor_file import Arrays, Header
from rollick.timer import PhaseTimer
from rollick.types import Transition

_NO_OBSERVATIONS = ObservationBatch(None, None)


class RolloutBuffer:
    """The time steps of one rollout, with a column for each active instance."""

    def __init__(self, obs: ObservationBatch):
        self.obs = obs  # [time + 1, env]; written in place, since observations may be large
        self.recurrent_states: list[np.ndarray | None] = []  # before the actor processed `obs`
        self.packed_actor_outputs: list[np.ndarray] = []
        self.env_steps: list[EnvStep] = []  # without their observations
        self.final_obs: list[tuple[Any, ObservationBatch]] = []  # each with its [time, env] index
        self.resets: list[EnvReset] = []


class HostEpisodes(NamedTuple):
    obs: ObservationBatch | None  # None until the environments have been reset
    recurrent_state: np.ndarray | None
    step_counts: np.ndarray
    episode_start_steps: np.ndarray
    returns: np.ndarray
    action_log: ActionLog  # like `obs` and `recurrent_state`, of the active instances only
    stagger_step_count: int

    def get_fixed_shape_arrays(self) -> dict[str, Any]:
        return {
            "position.taken": self.step_counts,
            "position.began": self.episode_start_steps,
            "position.returns": self.returns,
            "position.memory": self.recurrent_state,
            "journal.seeds": self.action_log.seeds,
            "journal.reset_at": self.action_log.reset_steps,
        }

    def save_state(self) -> tuple[Header, Arrays]:
        chunks, changes = self.action_log.action_chunks, self.action_log.attribute_changes
        arrays = {
            "obs": None if self.obs is None else self.obs.to_stored_rows(),
            "actions": np.concatenate(chunks) if chunks else None,
            CHECKPOINT_KEY: serialize_values(changes) if changes else None,
        }
        header = {
            "journal_steps": self.action_log.step_count,
            "stagger_steps": self.stagger_step_count,
        }
        return header, tensor_file.flatten_tree(arrays | self.get_fixed_shape_arrays())


class HostCollector(Collector):
    """Alternates between one compiled call of the actor and one step of the pool.

    While long episodes are being staggered, only the first instances are active. They take more
    time steps, and their transitions are repacked into a rollout of the usual shape.
    """

    supports_overlap = True

    def __init__(self, pool: EnvPool, config: CollectorConfig, timer: PhaseTimer):
        super().__init__(config, timer, get_padded_batch_size(len(config.env_indices)))
        self.pool = pool
        # A learner thread would need the second core, and one worker is enough for all tasks.
        if config.task_index == 0 and not config.collection.allows_overlap:
            pool.use_idle_core()
        self._obs: ObservationBatch | None = None  # None until the environments have been reset
        self._recurrent_state = self._create_recurrent_state()
        self._step_counts = np.zeros(self.env_count, np.int64)
        self._episode_start_steps = np.zeros(self.env_count, np.int64)  # values of `_step_counts`
        self._returns = np.zeros(self.env_count)
        self._action_log = ActionLog.from_seeds([0] * self.env_count)
        self._stagger_step_count = 0  # time steps since the latest instances became active

    @property
    def has_collected_steps(self) -> bool:
        return bool(self._step_counts.max() > 1)

    def collect_rollout(
        self, actor_weights: ActorWeights, max_steps: float, deadline: float
    ) -> Transition | None:
        statistics, pool, spec = self.statistics, self.pool, self.env_spec
        obs = self._start_rollout()
        env_count, batch_size = len(obs.rows), len(self._noise)
        env_indices, min_env_count = range(env_count), env_count if pool.is_synchronous else 1
        model, actor_weights = self.config.model, move_to_device(actor_weights)
        act, action_size = compile_method(model, "act"), model.tasks[0].action_size
        final_step_count = statistics.step_count + self.rollout_length * self.env_count
        length = self._count_time_steps(env_count)
        # An autoreset step, which does not count, may precede each real one.
        max_length = 2 * length if pool.is_synchronous else length
        buffer = RolloutBuffer(allocate_observations(spec, max_length + 1, env_count))
        noises, phase = (
            self._iterate_noise(length),
            "acting" if self._noise_draw_count else "start-up",
        )
        buffer.obs.assign_rows(0, obs)
        while statistics.step_count < final_step_count:
            step_count = int(min(env_count, max_steps - statistics.step_count))
            if step_count < min_env_count or time.monotonic() > deadline:
                return None
            mask = spec.get_action_mask(obs)
            if mask is not None and not mask.any(-1).all():
                raise create_empty_mask_error(f"after step {statistics.step_count}")
            device_output = act(
                actor_weights,
                pad_batch(obs.rows, batch_size),
                next(noises),
                pad_batch(mask, batch_size),
                pad_batch(self._recurrent_state, batch_size),
            )
            packed_output = np.asarray(device_output)[:step_count].copy()
            output = ActorOutput.unpack(packed_output, action_size)
            self.timer.record_phase(phase)

            env_step = pool.step_envs(env_indices[:step_count], output.env_action)
            self._record_step(env_step)
            if step_count < env_count:
                return None
            buffer.recurrent_states.append(self._recurrent_state)
            buffer.packed_actor_outputs.append(packed_output)
            if output.recurrent_state is not None:
                self._recurrent_state = _reset_recurrent_state(output.recurrent_state, env_step)
            obs = self._obs = self._reset_finished_envs(env_step, buffer)
            buffer.env_steps.append(EnvStep(_NO_OBSERVATIONS, *env_step[1:]))
            buffer.obs.assign_rows(len(buffer.env_steps), obs)
            self.timer.record_phase("simulator")
            phase = "acting"
        return self._stack_time_steps(buffer)

    def truncate_episodes(self, rollout: Transition) -> None:
        super().truncate_episodes(rollout)
        self._obs = None

    def restore_episodes(self) -> str | None:
        cause = None if self._obs is None else self._replay_episodes(self._obs)
        is_replayed = self._obs is not None and not cause
        if not is_replayed and (attributes := self._action_log.attributes):
            self.pool.assign_attributes(attributes)
        return cause

    def _replay_episodes(self, obs: ObservationBatch) -> str | None:
        if not self._action_log.is_complete:
            return f"they were too long to replay (the limit is {MAX_LOGGED_STEPS:,} steps)"
        replayed = self._action_log.replay_episodes(self.pool, range(len(obs.rows)))
        if not (
            replayed
            and np.array_equal(replayed.obs.to_stored_rows(), obs.to_stored_rows())
            and np.array_equal(replayed.returns, self._returns[: len(obs.rows)])
        ):
            return "the same seeds and actions led the environment to another state"
        return None

    def _apply_attributes(self, attributes: Attributes) -> None:
        self.pool.set_env_attributes(attributes)
        self._action_log = self._action_log.append_attributes(attributes)

    def _get_seen_info_keys(self) -> set[str]:
        return self.pool.get_seen_info_keys()

    def _get_episode_snapshot(self) -> HostEpisodes:
        return HostEpisodes(
            self._obs,
            self._recurrent_state,
            self._step_counts.copy(),
            self._episode_start_steps.copy(),
            self._returns.copy(),
            self._action_log,
            self._stagger_step_count,
        )

    def _load_episodes(self, header: Header, arrays: Arrays) -> None:
        if tensor_file.select_prefix("carry.", arrays):
            raise create_env_mismatch_error()
        self._keep_first_envs(len(arrays["journal.seeds"]))
        self._stagger_step_count = int(header.get("stagger_steps", 0))
        changes = deserialize_values(arrays[CHECKPOINT_KEY]) if CHECKPOINT_KEY in arrays else ()
        template = self._get_episode_snapshot().get_fixed_shape_arrays()
        stored = tensor_file.restore_tree(template, arrays)
        self._obs = self.env_spec.split_stored_rows(arrays["obs"]) if "obs" in arrays else None
        self._recurrent_state = stored["position.memory"]
        self._step_counts[:] = stored["position.taken"]
        self._episode_start_steps[:] = stored["position.began"]
        self._returns[:] = stored["position.returns"]
        self._action_log = ActionLog(
            seeds=stored["journal.seeds"],
            reset_steps=stored["journal.reset_at"],
            step_count=int(header["journal_steps"]),
            action_chunks=(arrays["actions"],) if "actions" in arrays else (),
            attribute_changes=tuple((int(step), dict(values)) for step, values in changes),
        )

    def _start_rollout(self) -> ObservationBatch:
        """Start the episodes if there are none, and return the active instances' observations."""
        self.pool.synchronize_variables()
        if self._obs is None:
            self._obs = self._reset_all_envs()
        return self._obs

    def _count_time_steps(self, active_count: int) -> int:
        """Return the time steps in which `active_count` instances fill a rollout."""
        return -(-self.rollout_length * self.env_count // active_count)

    def _iterate_noise(self, length: int) -> Iterator[np.ndarray]:
        """Yield each time step's noise. Without a schedule, that of `length` is drawn at once."""
        if not self.config.collection.draw_noise_scale:
            yield from self._draw_noise(length, self.statistics.step_count)
        while True:
            yield self._draw_noise(1, self.statistics.step_count)[0]

    def _stack_time_steps(self, buffer: RolloutBuffer) -> Transition:
        """Assemble the rollout, and add its actions to the log."""
        packed_outputs, length = np.array(buffer.packed_actor_outputs), len(buffer.env_steps)
        output = ActorOutput.unpack(packed_outputs, self.config.model.tasks[0].action_size)
        self._action_log = self._action_log.append_rollout(output.env_action.copy(), buffer.resets)
        next_obs = buffer.obs.select_rows(np.s_[1 : length + 1])
        if buffer.final_obs:
            successors, next_obs = (
                next_obs,
                allocate_observations(self.env_spec, *output.log_prob.shape),
            )
            for index, obs in (..., successors), *buffer.final_obs:
                next_obs.assign_rows(index, obs)
        _, rewards, terminated, truncated, autoreset_flags, info_values, abandoned_flags = zip(
            *buffer.env_steps, strict=True
        )
        is_abandoned = None
        if abandoned_flags[0] is not None:  # once it is None, it stays None
            is_abandoned = np.array(
                [
                    np.zeros_like(terminated[0]) if flags is None else flags
                    for flags in abandoned_flags
                ]
            )
        return self._finish_rollout(
            obs=buffer.obs.select_rows(np.s_[:length]),
            action=output.action.copy(),
            log_prob=output.log_prob.copy(),
            recurrent_state=None
            if self._recurrent_state is None
            else np.array(buffer.recurrent_states),
            steps=EnvStep(
                next_obs,
                np.array(rewards),
                np.array(terminated),
                np.array(truncated),
                None if autoreset_flags[0] is None else np.array(autoreset_flags),
                self.env_spec.info.stack_values(info_values),
                is_abandoned,
            ),
        )

    def _finish_rollout(self, steps: EnvStep, **fields: Any) -> Transition:
        """Return the rollout of `steps`, [time, active instance], and the other `fields`."""
        is_done, info_spec, costs = steps.terminated | steps.truncated, self.env_spec.info, None
        length, active_count = is_done.shape
        if info_spec.cost_keys:
            step_costs = info_spec.select_costs(
                info_spec.fill_absent_values(steps.info_values, *is_done.shape)
            )
            initial_costs = info_spec.compute_costs(self._get_info_totals()[:active_count])
            episode_costs = accumulate_within_episodes(initial_costs, step_costs, is_done)
            is_end = is_done if steps.is_abandoned is None else is_done & ~steps.is_abandoned
            costs = RolloutCosts(
                step_costs.astype(np.float32), episode_costs.astype(np.float32), is_end
            )
        self._record_info(steps.info_values, is_done, steps.is_abandoned)
        rollout = self.env_spec.create_rollout(
            task_index=self.config.task_index,
            reward=steps.reward,
            next_obs=steps.next_obs,
            terminated=steps.terminated,
            truncated=steps.truncated,
            costs=costs,
            **fields,
        )
        if steps.is_autoreset_step is not None:
            rollout = repack_rollout(
                rollout, ~steps.is_autoreset_step, self.rollout_length, self.env_count
            )
        elif active_count < self.env_count:
            self._continue_staggering(length)
            rollout = repack_rollout(
                rollout, np.ones_like(is_done), self.rollout_length, self.env_count
            )
        elif not self.pool.is_synchronous:
            self._start_staggering_if_in_phase(rollout)
        return add_exploration_flags(self.config.model, rollout)

    def _start_staggering_if_in_phase(self, rollout: Transition) -> None:
        """Abandon the episodes of all but the first group. The others restart one at a time."""
        episode_steps = self._step_counts - self._episode_start_steps
        if staggering.are_in_phase(episode_steps):
            group_size = staggering.get_group_size(self.env_count)
            rollout.truncated[-1, group_size:] = True
            self._stagger_step_count = int(episode_steps[0])
            self._keep_first_envs(group_size)

    def _continue_staggering(self, time_step_count: int) -> None:
        """Count a rollout's time steps, and start the next group if it is due."""
        self._stagger_step_count += time_step_count
        interval = staggering.compute_start_interval(
            self.statistics.max_episode_length, self.env_spec.episode_limit
        )
        if self._obs is not None and self._stagger_step_count >= interval:
            self._stagger_step_count %= interval
            self._obs = self._activate_next_group(self._obs)

    def _keep_first_envs(self, active_count: int) -> None:
        self._action_log = self._action_log.select_first_envs(active_count)
        if self._obs is not None:
            self._obs = self._obs.select_rows(np.s_[:active_count])
        if self._recurrent_state is not None:
            self._recurrent_state = self._recurrent_state[:active_count]

    def _activate_next_group(self, obs: ObservationBatch) -> ObservationBatch:
        stop = len(obs.rows) + staggering.get_group_size(self.env_count)
        seeds, first_obs = self._start_episodes(range(self.env_count)[len(obs.rows) : stop])
        self._action_log = self._action_log.append_envs(seeds)
        if self._recurrent_state is not None:
            self._recurrent_state = np.pad(self._recurrent_state, [(0, len(seeds)), (0, 0)])
        return jax.tree.map(lambda *shards: np.concatenate(shards), obs, first_obs)

    def _create_recurrent_state(self) -> np.ndarray | None:
        size = self.config.model.recurrent_state_size
        return np.zeros((self.env_count, size), np.float32) if size else None

    def _reset_all_envs(self) -> ObservationBatch:
        self._recurrent_state = self._create_recurrent_state()
        seeds, obs = self._start_episodes(self.config.env_indices)
        self._action_log = ActionLog.from_seeds(seeds, self._action_log.attributes)
        return obs

    def _start_episodes(self, env_indices: range) -> tuple[list[int], ObservationBatch]:
        """Abandon any episodes of these instances, and return the new seeds and observations."""
        self._returns[env_indices] = 0
        self._episode_start_steps[env_indices] = self._step_counts[env_indices]
        if self._info_totals is not None:
            self._info_totals = self._info_totals.copy()
            self._info_totals[env_indices] = 0
        seeds = self._draw_episode_seeds(len(env_indices)).tolist()
        obs = self.pool.reset_training_envs(env_indices, seeds)
        self._validate_reset_obs(obs)
        self.timer.record_phase("simulator" if self._noise_draw_count else "start-up")
        return seeds, obs

    def _reset_finished_envs(self, env_step: EnvStep, buffer: RolloutBuffer) -> ObservationBatch:
        """Return the observations to act on next, and record any resets in `buffer`."""
        finished = (env_step.terminated | env_step.truncated).nonzero()[0]
        if not len(finished):
            return env_step.next_obs
        self._end_episodes(finished, env_step.is_abandoned)
        seeds = self._draw_episode_seeds(len(finished)).tolist()
        first_obs = self.pool.reset_finished_envs(finished.tolist(), seeds)
        self._validate_reset_obs(first_obs)
        obs, time_index = env_step.next_obs, len(buffer.env_steps)
        buffer.final_obs.append(((time_index, finished), obs.select_rows(finished)))
        obs.assign_rows(finished, first_obs)
        if not self.pool.is_synchronous:  # a vector environment seeds its later episodes itself
            for env_index, seed in zip(finished.tolist(), seeds, strict=True):
                buffer.resets.append(EnvReset(env_index, seed, time_index + 1))
        return obs

    def _end_episodes(
        self, env_indices: np.ndarray, is_abandoned: np.ndarray | None = None
    ) -> None:
        counted = env_indices if is_abandoned is None else env_indices[~is_abandoned[env_indices]]
        if len(counted):
            lengths = (self._step_counts - self._episode_start_steps)[counted]
            self._record_episodes(counted, self._returns[counted], lengths)
        self._returns[env_indices] = 0
        self._episode_start_steps[env_indices] = self._step_counts[env_indices]

    def _record_step(self, env_step: EnvStep) -> None:
        active_count, previous_step_count = len(env_step.reward), self.statistics.step_count
        if env_step.is_autoreset_step is None:
            self.statistics.step_count += active_count
            self._step_counts[:active_count] += 1
        else:
            self.statistics.step_count += active_count - int(env_step.is_autoreset_step.sum())
            self._step_counts += ~env_step.is_autoreset_step
        codec = self.env_spec.obs_codec
        if invalid := find_invalid_value(codec, env_step.next_obs.rows, env_step.reward):
            raise create_invalid_step_error(
                invalid.description,
                step=previous_step_count + invalid.row + 1,
                env_index=invalid.row,
                env_step=self._step_counts[invalid.row],
                env_count=self.env_count,
            )
        self._returns[:active_count] += env_step.reward

    def _validate_reset_obs(self, obs: ObservationBatch) -> None:
        if invalid := find_invalid_value(self.env_spec.obs_codec, obs.rows):
            location = f"on reset, after step {self.statistics.step_count}"
            raise create_invalid_value_error(invalid.description, location)


def _reset_recurrent_state(recurrent_state: np.ndarray, env_step: EnvStep) -> np.ndarray:
    """Zero the rows of the environments whose next observation starts an episode."""
    is_reset = env_step.terminated | env_step.truncated
    if env_step.is_autoreset_step is not None:
        is_reset |= env_step.is_autoreset_step
    return np.where(is_reset[:, None], np.float32(0), recurrent_state)


def accumulate_within_episodes(
    initial: np.ndarray, values: np.ndarray, is_done: np.ndarray
) -> np.ndarray:
    """Return the running sums of `values`, [time, env, column], which restart after `is_done`."""
    sums = np.concatenate([-initial[None], values.cumsum(0)])
    ends = np.maximum.accumulate(is_done * np.arange(1, len(values) + 1)[:, None])
    starts = np.vstack([np.zeros_like(ends[:1]), ends[:-1]])
    return sums[1:] - np.take_along_axis(sums, starts[..., None], 0)


def repack_rollout(
    rollout: Transition, is_real: np.ndarray, rollout_length: int, env_count: int
) -> Transition:
    """Repack the real transitions, instance after instance, into [rollout_length, env_count].

    Wherever a column switches instances, the transition is marked truncated, which is sound.
    Transitions that do not fit, fewer than one time step's, are dropped.
    """
    is_real = is_real.T
    transitions = jax.tree.map(lambda field: field.swapaxes(0, 1)[is_real], rollout)
    transitions.truncated[is_real.sum(1).cumsum() - 1] = True
    transitions.truncated[rollout_length - 1 :: rollout_length] = True

    def reshape_to_columns(field: np.ndarray) -> np.ndarray:
        shape = env_count, rollout_length, *field.shape[1:]
        return field[: env_count * rollout_length].reshape(shape).swapaxes(0, 1)

    return jax.tree.map(reshape_to_columns, transitions)
