"""The base of the collectors. Agents cannot tell which collector produced a rollout."""

import abc
import math
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from rollick.agents.base import Collection
from rollick.collection.episode_statistics import EpisodeStatistics
from rollick.envs.attributes import Attributes, copy_attributes
from rollick.envs.info import create_missing_key_error
from rollick.envs.spec import EnvSpec, ObservationBatch, RolloutCosts
from rollick.errors import Error
from rollick.networks.model import ActorWeights, Model
from rollick.storage import tensor_file
from rollick.storage.tensor_file import Arrays, Header
from rollick.timer import PhaseTimer
from rollick.types import Transition

XLA_ALIGNMENT = 64  # in bytes
MIN_STEPS_TO_REPORT_COSTS = 10_000


class CollectorConfig(NamedTuple):
    env_spec: EnvSpec
    model: Model  # of this task alone
    task_index: int
    collection: Collection
    env_indices: range
    seed: int
    schedule_offset_steps: int  # added to the step count in the exploration schedule


class EpisodeSnapshot(Protocol):
    """The episodes in progress, in the form that one kind of collector keeps them."""

    def save_state(self) -> tuple[Header, Arrays]: ...


class CollectorSnapshot(NamedTuple):
    """A collector between two rollouts. Nothing that it refers to is modified later."""

    statistics: EpisodeStatistics
    generator_states: list[Any]
    noise_draw_count: int
    noise: np.ndarray
    episodes: EpisodeSnapshot
    info_keys: tuple[str, ...]
    info_totals: np.ndarray | None

    def save_state(self) -> tuple[Header, Arrays]:
        """Return what `Collector.load_state` takes."""
        header, arrays = self.episodes.save_state()
        header |= {
            "tally": self.statistics.save_state(),
            "generators": self.generator_states,
            "draws": self.noise_draw_count,
        }
        if self.info_totals is not None:
            header["info_keys"], arrays["position.info"] = self.info_keys, self.info_totals
        return header, arrays | {"position.noise": self.noise}


class Collector(abc.ABC):
    """Collects one task's rollouts, and draws its exploration noise and episode seeds."""

    supports_overlap: ClassVar[bool] = False  # whether it pays to learn while it collects

    def __init__(self, config: CollectorConfig, timer: PhaseTimer, actor_batch_size: int):
        """`actor_batch_size` is the number of environments, plus any padding."""
        self.config, self.timer = config, timer
        self.env_spec, self.env_count = config.env_spec, len(config.env_indices)
        self.rollout_length = config.collection.get_rollout_length(self.env_count)
        self.statistics = EpisodeStatistics()
        # Of the episodes in progress; None until a key is reported. Replaced, and never modified.
        self._info_totals: np.ndarray | None = None
        self._has_unverified_cost_keys = bool(self.env_spec.info.cost_keys)

        generator = np.random.default_rng([config.seed, 0, config.task_index, 1])
        self._episode_rng, self._noise_rng = generator.spawn(2)
        task, column = config.model.tasks[0], (actor_batch_size, 1)
        self._noise = task.draw_action_noise(self._noise_rng, actor_batch_size)
        self._noise_draw_count = 0
        self._noise_repeat_counts = np.resize(config.collection.noise_repeat_counts, column)
        self._noise_scales = np.resize(config.collection.get_noise_scales(task), column)
        self._noise_scales[self.env_spec.select_deterministic_envs(actor_batch_size)] = 0
        self._has_unscaled_noise = self._noise_scales[: self.env_count, 0] == 1
        self._unscaled_fraction = float(self._has_unscaled_noise.mean())

    @abc.abstractmethod
    def collect_rollout(
        self, actor_weights: ActorWeights, max_steps: float, deadline: float
    ) -> Transition | None:
        """Return the next rollout, or None if a limit was reached before it was complete.

        Args:
            actor_weights: The behavior policy.
            max_steps: The limit on `statistics.step_count`.
            deadline: A value of `time.monotonic()`.
        """

    def set_env_attributes(self, attributes: Attributes) -> None:
        """Set attributes in every instance of the environment, from the next rollout on.

        Raises:
            Error: If the environment lacks an attribute, or a value is not plain data.
        """
        if attributes:
            self._apply_attributes(copy_attributes(attributes))

    @abc.abstractmethod
    def _apply_attributes(self, attributes: Attributes) -> None: ...

    @abc.abstractmethod
    def _get_seen_info_keys(self) -> set[str]: ...

    @abc.abstractmethod
    def _get_episode_snapshot(self) -> EpisodeSnapshot: ...

    @abc.abstractmethod
    def _load_episodes(self, header: Header, arrays: Arrays) -> None: ...

    @property
    def has_collected_steps(self) -> bool:
        return self.statistics.step_count > 0

    def create_example_rollout(self) -> Transition:
        """Return a rollout of zeros, with the shapes and types of the real ones."""
        model, shape = self.config.model, (self.rollout_length, self.env_count)
        obs, state_size = allocate_observations(self.env_spec, *shape), model.recurrent_state_size
        zeros, flags = np.zeros(shape, np.float32), np.zeros(shape, bool)
        costs = np.zeros((*shape, len(self.env_spec.info.cost_keys)), np.float32)
        rollout = self.env_spec.create_rollout(
            task_index=self.config.task_index,
            obs=obs,
            action=np.zeros((*shape, model.tasks[0].action_size), np.float32),
            log_prob=zeros,
            reward=zeros,
            next_obs=obs,
            terminated=flags,
            truncated=flags,
            recurrent_state=np.zeros((*shape, state_size), np.float32) if state_size else None,
            costs=RolloutCosts(costs, costs, flags) if costs.size else None,
        )
        return add_exploration_flags(model, rollout)

    def get_snapshot(self) -> CollectorSnapshot:
        return CollectorSnapshot(
            self.statistics.get_snapshot(),
            [self._episode_rng.bit_generator.state, self._noise_rng.bit_generator.state],
            self._noise_draw_count,
            self._noise,
            self._get_episode_snapshot(),
            self.env_spec.info.keys,
            self._info_totals,
        )

    def load_state(self, header: Header, arrays: Arrays) -> None:
        """Restore all but Python environments, for which `restore_episodes` must follow."""
        self._load_episodes(header, arrays)
        self.statistics.load_state(header["tally"])
        if self._are_cost_keys_due():  # an earlier invocation verified them
            self._has_unverified_cost_keys = False
        episode_state, noise_state = header["generators"]
        self._episode_rng.bit_generator.state = episode_state
        self._noise_rng.bit_generator.state = noise_state
        self._noise_draw_count = int(header["draws"])
        self._noise = tensor_file.get_validated_array("position.noise", self._noise, arrays)
        if stored_keys := header.get("info_keys"):  # the resumed run may read other keys
            self._info_totals = totals = self.env_spec.info.create_totals(self.env_count)
            template = np.zeros((self.env_count, len(stored_keys), totals.shape[-1]))
            stored = tensor_file.get_validated_array("position.info", template, arrays)
            for column, key in enumerate(self.env_spec.info.keys):
                if key in stored_keys:
                    totals[:, column] = stored[:, stored_keys.index(key)]

    def restore_episodes(self) -> str | None:
        """Bring the environments to the loaded state. Return why that failed, or None."""
        return None

    def truncate_episodes(self, rollout: Transition) -> None:
        """End all episodes after `rollout`, the latest, so that the environments can be reused."""
        rollout.truncated[-1] = True

    def _record_episodes(
        self, env_indices: np.ndarray, returns: np.ndarray, lengths: np.ndarray
    ) -> None:
        # Returns under scaled exploration noise would say little about the policy.
        reported_returns = returns[self._has_unscaled_noise[env_indices]].tolist()
        self.statistics.add_episodes(
            reported_returns, lengths.tolist(), self.timer.elapsed_seconds, self._unscaled_fraction
        )

    def _record_info(
        self, values: np.ndarray | None, is_done: np.ndarray, is_abandoned: np.ndarray | None = None
    ) -> None:
        """Add one rollout of the first instances to the episodes' metrics.

        Args:
            values: As [time, env, key], or None if all are absent.
            is_done: As [time, env].
            is_abandoned: Where `is_done` ends an episode that does not count.

        Raises:
            Error: If a constraint's cost has still not appeared after several episodes.
        """
        if self._has_unverified_cost_keys:
            self._validate_cost_keys()
        if values is None and self._info_totals is None:
            return
        info_spec, active = self.env_spec.info, slice(is_done.shape[1])
        totals = self._get_info_totals().copy()
        finished, totals[active] = info_spec.split_episodes(
            totals[active], info_spec.fill_absent_values(values, *is_done.shape), is_done
        )
        self._info_totals = totals
        is_reported = self._has_unscaled_noise[is_done.nonzero()[1]]
        if is_abandoned is not None:
            is_reported &= ~is_abandoned[is_done]
        if is_reported.any():
            recent_metrics = self.statistics.recent_metrics
            known_keys = recent_metrics[-1] if recent_metrics else ()
            metrics = info_spec.compute_metrics(finished[is_reported], known_keys)
            self.statistics.add_metrics(metrics, self._unscaled_fraction)

    def _get_info_totals(self) -> np.ndarray:
        totals = self._info_totals
        return self.env_spec.info.create_totals(self.env_count) if totals is None else totals

    def _are_cost_keys_due(self) -> bool:
        statistics = self.statistics
        has_episodes = statistics.episode_count >= self.env_count
        return has_episodes and statistics.step_count >= MIN_STEPS_TO_REPORT_COSTS

    def _validate_cost_keys(self) -> None:
        if not self._are_cost_keys_due():
            return
        seen_keys = self._get_seen_info_keys()
        for key in self.env_spec.info.cost_keys:
            if key not in seen_keys:
                raise create_missing_key_error(key, seen_keys)
        self._has_unverified_cost_keys = False

    def _draw_episode_seeds(self, *shape: int) -> np.ndarray:
        return self._episode_rng.integers(2**31, size=shape)  # small enough for any simulator

    def _draw_noise(self, time_step_count: int, task_step_count: int) -> np.ndarray:
        """Return exploration noise as [time, actor batch, noise], at this point of the schedule."""
        config, row_count = self.config, time_step_count * len(self._noise)
        noise = config.model.tasks[0].draw_action_noise(self._noise_rng, row_count)
        if draw_scale := config.collection.draw_noise_scale:
            schedule_step = config.schedule_offset_steps + task_step_count
            noise *= draw_scale(schedule_step, self._noise_rng, row_count)
        noise = noise.reshape(time_step_count, *self._noise.shape)
        noise *= self._noise_scales
        if max(config.collection.noise_repeat_counts) > 1:
            for draw_index, step_noise in enumerate(noise, self._noise_draw_count):
                is_repeated = draw_index % self._noise_repeat_counts
                self._noise = step_noise[:] = np.where(is_repeated, self._noise, step_noise)
        self._noise = noise[-1]
        self._noise_draw_count += time_step_count
        return noise


def allocate_observations(spec: EnvSpec, *shape: int) -> ObservationBatch:
    """Like `spec.create_zero_obs`, but aligned, so that XLA uses the rows without copying them."""
    rows, flat_mask = spec.create_zero_obs(0)
    byte_count = math.prod(shape) * rows.shape[-1] * rows.itemsize
    buffer = np.zeros(byte_count + XLA_ALIGNMENT, np.uint8)
    aligned = buffer[-buffer.ctypes.data % XLA_ALIGNMENT :][:byte_count]
    return ObservationBatch(
        aligned.view(rows.dtype).reshape(*shape, -1),
        None if flat_mask is None else np.zeros((*shape, flat_mask.shape[-1]), bool),
    )


def add_exploration_flags(model: Model, rollout: Transition) -> Transition:
    """Fill `is_exploratory` for a greedy model: its policy has probability 1 on one action."""
    if not model.architecture.is_greedy:
        return rollout
    return rollout._replace(is_exploratory=rollout.log_prob < 0)


def create_env_mismatch_error() -> Error:
    return Error(
        "The checkpoint's episodes do not match this environment, or the agent's recurrent state. "
        "Use one environment throughout, compiled or not."
    )
