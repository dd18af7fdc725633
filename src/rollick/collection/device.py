"""Collects from JAX environments, a whole rollout in one compiled call."""

import operator
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from rollick.collection.collector import (
    Collector,
    CollectorConfig,
    add_exploration_flags,
    create_env_mismatch_error,
)
from rollick.collection.validation import validate_training_steps
from rollick.compiled.rollout import CompiledRollout, EnvBatchState, RolloutOutput
from rollick.envs.attributes import CHECKPOINT_KEY, Attributes, deserialize_values, serialize_values
from rollick.envs.protocol import CompiledEnvHandle
from rollick.envs.staggering import compute_first_episode_limits
from rollick.errors import Error
from rollick.networks.model import ActorWeights
from rollick.storage import tensor_file
from rollick.storage.tensor_file import Arrays, Header
from rollick.timer import PhaseTimer
from rollick.types import Array, Transition


class RolloutInputs(NamedTuple):
    """The random inputs of consecutive rollouts, with the leading axes [rollout, time, env]."""

    noise: Array
    episode_seeds: Array  # each is used only if an episode begins at its step


class DeviceEpisodes(NamedTuple):
    env_batch: EnvBatchState
    attributes: Attributes

    def save_state(self) -> tuple[Header, Arrays]:
        stored_bytes = _view_as_bytes(_to_stored_layout(self.env_batch))
        arrays = tensor_file.flatten_tree(stored_bytes, "carry.")
        if self.attributes:
            arrays[CHECKPOINT_KEY] = serialize_values(self.attributes)
        return {"journal_steps": None}, arrays


class DeviceCollector(Collector):
    def __init__(self, env_handle: CompiledEnvHandle, config: CollectorConfig, timer: PhaseTimer):
        super().__init__(config, timer, len(config.env_indices))
        self.env_handle = env_handle
        self.compiled_rollout = CompiledRollout.from_handle(env_handle, (config.model,))
        self.env_batch = self.compiled_rollout.create_initial_state(self.env_count)
        limits = compute_first_episode_limits(self.env_count, self.env_spec.episode_limit)
        self.env_batch = self.env_batch._replace(stagger_steps=limits)
        self.steps_per_rollout = self.rollout_length * self.env_count

    def collect_rollout(
        self, actor_weights: ActorWeights, max_steps: float, deadline: float
    ) -> Transition | None:
        if self.count_remaining_rollouts(max_steps, deadline) < 1:
            return None
        phase = "simulator" if self.has_collected_steps else "start-up"
        inputs = self.draw_inputs(1, 1)
        env_batch, output = self.compiled_rollout.run_compiled(
            (actor_weights,), self.env_batch, inputs.noise[0], inputs.episode_seeds[0]
        )
        output = jax.tree.map(np.array, output)
        self.record_rollouts(env_batch, jax.tree.map(operator.itemgetter(None), output))
        self.timer.record_phase(phase)
        rollout = self.compiled_rollout.to_transition(output, self.config.task_index)
        return add_exploration_flags(self.config.model, rollout)

    def count_remaining_rollouts(self, max_steps: float, deadline: float) -> float:
        if time.monotonic() > deadline:
            return 0
        return (max_steps - self.statistics.step_count) / self.steps_per_rollout

    def draw_inputs(self, rollout_count: int, capacity: int) -> RolloutInputs:
        """Draw the inputs of `rollout_count` rollouts, padded with zeros to `capacity`."""
        noise = np.zeros((capacity, self.rollout_length, *self._noise.shape), np.float32)
        seeds = np.zeros(noise.shape[:3], np.uint32)
        for index in range(rollout_count):
            step_count = self.statistics.step_count + index * self.steps_per_rollout
            noise[index] = self._draw_noise(self.rollout_length, step_count)
            seeds[index] = self._draw_episode_seeds(*seeds.shape[1:])
        return RolloutInputs(noise, seeds)

    def record_rollouts(self, env_batch: EnvBatchState, outputs: RolloutOutput) -> None:
        """Validate and count `outputs`, [rollout, time, env], which led to `env_batch`."""
        concatenated = jax.tree.map(lambda field: field.reshape(-1, *field.shape[2:]), outputs)
        validate_training_steps(
            self.env_spec,
            obs=concatenated.obs,
            next_obs=concatenated.next_obs,
            reward=concatenated.reward,
            previous_step_count=self.statistics.step_count,
        )
        info_values, is_abandoned = outputs.info_values, outputs.is_abandoned
        if info_values is not None:
            self.env_spec.info.validate_values(info_values)
        self.env_batch = env_batch
        for index, is_done in enumerate(outputs.terminated | outputs.truncated):
            self.statistics.step_count += self.steps_per_rollout
            is_end = is_done if is_abandoned is None else is_done & ~is_abandoned[index]
            if len(env_indices := is_end.nonzero()[1]):
                returns, lengths = outputs.episode_return[index], outputs.episode_step[index]
                self._record_episodes(env_indices, returns[is_end], lengths[is_end])
            self._record_info(
                None if info_values is None else info_values[index],
                is_done,
                None if is_abandoned is None else is_abandoned[index],
            )

    def _apply_attributes(self, attributes: Attributes) -> None:
        values = self.compiled_rollout.convert_attributes(
            {**self.env_handle.attributes, **attributes}
        )
        self.env_handle.set_env_attributes(attributes)
        self.env_batch = self.env_batch._replace(attributes=values)

    def _get_seen_info_keys(self) -> set[str]:
        return self.env_handle.get_seen_info_keys()

    def _get_episode_snapshot(self) -> DeviceEpisodes:
        return DeviceEpisodes(self.env_batch, dict(self.env_handle.attributes))

    def _load_episodes(self, header: Header, arrays: Arrays) -> None:
        templates = _to_stored_layout(self.env_batch)
        if templates.stagger_steps is not None:  # which 0.7.0 did not store
            zeros = _view_as_bytes(np.zeros_like(templates.stagger_steps))
            arrays = {"carry.stagger_steps": zeros} | arrays
        try:
            stored_bytes = tensor_file.restore_checkpoint_tree(
                _view_as_bytes(templates), arrays, "carry."
            )
        except Error:
            raise create_env_mismatch_error() from None
        stored = jax.tree.map(
            lambda data, template: data.view(template.dtype).reshape(template.shape),
            stored_bytes,
            templates,
        )
        self.env_batch = stored._replace(obs=self.env_spec.split_stored_rows(stored.obs))
        if CHECKPOINT_KEY in arrays:
            self.set_env_attributes(deserialize_values(arrays[CHECKPOINT_KEY]))


def _to_stored_layout(env_batch: EnvBatchState) -> Any:
    stored_rows: Any = env_batch.obs.to_stored_rows()
    return env_batch._replace(obs=stored_rows, attributes=None)


def _view_as_bytes(tree: Any) -> Any:
    """An environment's state may have any dtype, and need not be finite."""
    return jax.tree.map(lambda leaf: np.ravel(leaf).view(np.uint8), tree)
