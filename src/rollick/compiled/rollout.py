"""Acting and stepping in one compiled loop, over many environment instances and time steps."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from rollick.backend import compile_function
from rollick.compiled.validation import (
    PRNG_IMPLEMENTATION,
    EnvOutput,
    ValidatedEnv,
    stack_info_values,
)
from rollick.envs.attributes import Attributes, deserialize_values, serialize_values
from rollick.envs.protocol import CompiledEnvHandle
from rollick.envs.spec import ObservationBatch, RolloutCosts
from rollick.envs.staggering import may_have_long_episodes
from rollick.envs.user_code import wrap_user_exceptions
from rollick.errors import Error
from rollick.networks.actor_output import ActorOutput
from rollick.networks.ensemble import compute_ensemble_action
from rollick.networks.model import ActorWeights, Model
from rollick.types import Array, Transition


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AttributeValues:
    """Attributes that a run has set. Changing a traced one compiles nothing."""

    traced: dict[str, Any]
    static: bytes = dataclasses.field(metadata={"static": True})  # from `serialize_values`

    @classmethod
    def from_attributes(cls, attributes: Attributes, traced_names: Collection[str]) -> Self:
        traced = {name: jax.tree.map(_to_array, attributes[name]) for name in traced_names}
        static = {name: value for name, value in attributes.items() if name not in traced}
        return cls(traced, serialize_values(static).tobytes())

    def to_dict(self) -> dict[str, Any]:
        return deserialize_values(np.frombuffer(self.static, np.uint8)) | self.traced


class EnvBatchState(NamedTuple):
    """The episodes in progress. Every array has the leading axis [env]."""

    env_state: list[Array]  # the leaves of the environment's state, with keys as their data
    obs: ObservationBatch
    recurrent_state: Array | None
    episode_seed: Array
    episode_step: Array  # steps so far; at 0, the next step starts an episode
    episode_return: Array  # of the steps so far
    episode_costs: Array | None = None  # likewise, as [env, cost]
    stagger_steps: Array | None = None  # if not 0, the episode is abandoned at this step
    attributes: AttributeValues | None = None  # common to all instances, so without an [env] axis


class RolloutOutput(NamedTuple):
    """Every array has the leading axes [time, env]."""

    obs: ObservationBatch
    recurrent_state: Array | None  # before the actor processed `obs`
    action: Array
    log_prob: Array
    reward: Array
    next_obs: ObservationBatch
    terminated: Array
    truncated: Array
    episode_step: Array  # including this step
    episode_return: Array  # likewise
    info_values: Array | None = None  # [time, env, key]; see `stack_info_values`
    costs: RolloutCosts | None = None
    is_abandoned: Array | None = None  # truncated only to move the instance out of phase


class CompiledRollout:
    """A rollout as a pure function. Training and evaluation share it, so that it compiles once."""

    def __init__(self, env_handle: CompiledEnvHandle, models: tuple[Model, ...]):
        """`models` has one entry, or one for each member of an ensemble."""
        self.spec, self.models = env_handle.spec, models
        self._action_size = self.spec.task_spec.action_size
        seen_info_keys = env_handle.get_seen_info_keys()

        def create_env(attributes: AttributeValues | None) -> ValidatedEnv:
            env = env_handle.env
            env = env.replace_attributes(attributes.to_dict()) if attributes else env
            return ValidatedEnv(env, self.spec, seen_info_keys)

        # Under their own `jit`, they are traced once for both type inference and the loop.
        self._reset_env = jax.jit(lambda attributes, seed: create_env(attributes).reset(seed))
        self._step_env = jax.jit(lambda attributes, *inputs: create_env(attributes).step(*inputs))
        self._state_types, self._state_structure = jax.tree.flatten(self._infer_state_types(None))
        self._attribute_errors: dict[Any, Error | None] = {}  # by the types of the attributes
        self.run_compiled = compile_function(self.run)

    @classmethod
    def from_handle(
        cls, env_handle: CompiledEnvHandle, models: tuple[Model, ...]
    ) -> "CompiledRollout":
        """Return the instance for `models` that `env_handle` caches."""
        return env_handle.get_or_compile(
            (models, env_handle.spec.info), lambda: cls(env_handle, models)
        )

    def create_initial_state(
        self, env_count: int, attributes: Attributes | None = None
    ) -> EnvBatchState:
        """Return a state in which every instance resets at its next step."""
        leaves = jax.eval_shape(lambda leaves: list(map(_unwrap_key, leaves)), self._state_types)
        state_size = sum(model.recurrent_state_size for model in self.models)
        cost_count = len(self.spec.info.cost_keys)
        may_be_long = may_have_long_episodes(self.spec.episode_limit)
        return EnvBatchState(
            env_state=[np.zeros((env_count, *leaf.shape), leaf.dtype) for leaf in leaves],
            obs=self.spec.create_zero_obs(env_count),
            recurrent_state=np.zeros((env_count, state_size), np.float32) if state_size else None,
            episode_seed=np.zeros(env_count, np.uint32),
            episode_step=np.zeros(env_count, np.uint32),
            episode_return=np.zeros(env_count, np.float32),
            episode_costs=np.zeros((env_count, cost_count), np.float32) if cost_count else None,
            stagger_steps=np.zeros(env_count, np.uint32) if may_be_long else None,
            attributes=self.convert_attributes(attributes) if attributes else None,
        )

    def convert_attributes(self, attributes: Attributes) -> AttributeValues:
        """Trace as many attributes as the environment's code allows. The rest are constants.

        Raises:
            Error: If the environment fails with these values, or its state changes type.
        """
        traced_names = [
            name
            for name, value in attributes.items()
            if _is_traceable(value)
            and not self._find_attribute_error(
                AttributeValues.from_attributes({name: value}, [name])
            )
        ]
        values = AttributeValues.from_attributes(attributes, traced_names)
        if self._find_attribute_error(values):
            values = AttributeValues.from_attributes(attributes, ())
            if error := self._find_attribute_error(values):
                raise error
        return values

    def _find_attribute_error(self, values: AttributeValues) -> Error | None:
        leaves, structure = jax.tree.flatten(values)
        key = structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        if key not in self._attribute_errors:
            self._attribute_errors[key] = None
            try:
                self._validate_state_types(values)
            except Error as error:
                self._attribute_errors[key] = error
        return self._attribute_errors[key]

    def _validate_state_types(self, values: AttributeValues) -> None:
        types = self._infer_state_types(values)
        leaves = jax.tree.leaves(types)
        structure: object = jax.tree.structure(types)
        if structure != self._state_structure or any(
            new.shape != old.shape or _promote_types(old, new) != old
            for new, old in zip(leaves, self._state_types, strict=True)
        ):
            raise Error(
                f"Setting the attributes {', '.join(values.to_dict())} changes the environment's "
                f"state from {self._state_types} to {leaves}. Keep its shapes and types."
            )

    def to_transition(self, output: RolloutOutput, task_index: int) -> Transition:
        """Convert the output of `run` to what agents learn from."""
        return self.spec.create_rollout(
            task_index=task_index,
            obs=output.obs,
            action=output.action,
            log_prob=output.log_prob,
            reward=output.reward,
            next_obs=output.next_obs,
            terminated=output.terminated,
            truncated=output.truncated,
            recurrent_state=output.recurrent_state,
            costs=output.costs,
        )

    def run(
        self,
        actor_weights: tuple[ActorWeights, ...],
        env_batch: EnvBatchState,
        noise: Array,
        episode_seeds: Array,
    ) -> tuple[EnvBatchState, RolloutOutput]:
        """Take `len(noise)` time steps, resetting instances as their episodes end.

        Args:
            actor_weights: One entry for each of `models`.
            env_batch: The state to continue from.
            noise: Exploration noise, as [time, env, noise].
            episode_seeds: uint32 [time, env]. Each is used only if an episode starts at its step.

        Returns:
            The state after the last step, and the steps.
        """
        act: Callable[..., Array] = functools.partial(self.models[0].act, actor_weights[0])
        if len(actor_weights) > 1:
            act = functools.partial(compute_ensemble_action, self.models, actor_weights)

        def take_step(batch: EnvBatchState, inputs: tuple[Array, Array]) -> Any:
            return self._take_step(act, env_batch.attributes, batch, *inputs)

        with wrap_user_exceptions("Compiling the vectorized environment"):
            carry = env_batch._replace(attributes=None)
            carry, output = jax.lax.scan(take_step, carry, (noise, episode_seeds))
        return carry._replace(attributes=env_batch.attributes), output

    def _take_step(
        self,
        act: Callable[..., Array],
        attributes: AttributeValues | None,
        batch: EnvBatchState,
        noise: Array,
        seeds: Array,
    ) -> tuple[EnvBatchState, RolloutOutput]:
        start_episodes = functools.partial(self._start_episodes, attributes)
        batch = jax.lax.cond(
            batch.episode_step.all(), lambda batch, _: batch, start_episodes, batch, seeds
        )
        mask = self.spec.get_action_mask(batch.obs)
        packed_output = act(batch.obs.rows, noise, mask, batch.recurrent_state)
        actor_output = ActorOutput.unpack(packed_output, self._action_size)
        episode_step = batch.episode_step + 1
        env_output, reward, terminated = jax.vmap(functools.partial(self._step_env, attributes))(
            self._unflatten_state(batch.env_state),
            self._decode_actions(actor_output.env_action),
            batch.episode_seed,
            episode_step,
        )
        next_obs = self._encode_observations(env_output)
        truncated = episode_step == np.uint32(self.spec.episode_limit or 0)
        episode_return = batch.episode_return + reward
        info_values = costs = is_abandoned = stagger_steps = None
        if env_output.info:
            info_values = jax.vmap(functools.partial(stack_info_values, self.spec.info))(
                env_output.info
            )
        if batch.episode_costs is not None:
            step_costs = jnp.zeros_like(batch.episode_costs)
            if info_values is not None:
                step_costs = self.spec.info.select_costs(info_values)
            costs = RolloutCosts(
                step_costs, batch.episode_costs + step_costs, terminated | truncated
            )
        if batch.stagger_steps is not None:
            is_abandoned = (episode_step == batch.stagger_steps) & ~(terminated | truncated)
            truncated |= is_abandoned
            stagger_steps = ~(terminated | truncated) * batch.stagger_steps
        next_batch = EnvBatchState(
            env_state=self._flatten_state(env_output.state),
            obs=next_obs,
            recurrent_state=actor_output.recurrent_state,
            episode_seed=batch.episode_seed,
            episode_step=~(terminated | truncated) * episode_step,
            episode_return=episode_return,
            episode_costs=costs and costs.episode_costs,
            stagger_steps=stagger_steps,
        )
        return next_batch, RolloutOutput(
            obs=batch.obs,
            recurrent_state=batch.recurrent_state,
            action=actor_output.action,
            log_prob=actor_output.log_prob,
            reward=reward,
            next_obs=next_obs,
            terminated=terminated,
            truncated=truncated,
            episode_step=episode_step,
            episode_return=episode_return,
            info_values=info_values,
            costs=costs,
            is_abandoned=is_abandoned,
        )

    def _start_episodes(
        self, attributes: AttributeValues | None, batch: EnvBatchState, seeds: Array
    ) -> EnvBatchState:
        """Reset the instances whose `episode_step` is 0."""

        def select_leaf(initial: Array, current: Array) -> Array:
            is_running = batch.episode_step.reshape(-1, *[1] * (current.ndim - 1))
            return jnp.where(is_running, current, initial)

        env_output = jax.vmap(functools.partial(self._reset_env, attributes))(seeds)
        initial_batch = jax.tree.map(jnp.zeros_like, batch)._replace(
            env_state=self._flatten_state(env_output.state),
            obs=self._encode_observations(env_output),
            episode_seed=seeds,
            stagger_steps=batch.stagger_steps,
        )
        return jax.tree.map(select_leaf, initial_batch, batch)

    def _decode_actions(self, env_actions: Array) -> Any:
        return self.spec.action_codec.decode_batch(env_actions, jax.dtypes.canonicalize_dtype)

    def _encode_observations(self, env_output: EnvOutput) -> ObservationBatch:
        rows = self.spec.obs_codec.encode_leaf_batches(env_output.obs_leaves, jnp)
        return ObservationBatch(rows, env_output.flat_mask)

    def _flatten_state(self, state: Any) -> list[Array]:
        return [
            _unwrap_key(leaf) if _is_key(leaf) else leaf.astype(leaf_type.dtype)
            for leaf, leaf_type in zip(jax.tree.leaves(state), self._state_types, strict=True)
        ]

    def _unflatten_state(self, leaves: list[Array]) -> Any:
        typed_leaves = [
            jax.random.wrap_key_data(leaf, impl=PRNG_IMPLEMENTATION) if _is_key(leaf_type) else leaf
            for leaf, leaf_type in zip(leaves, self._state_types, strict=True)
        ]
        return jax.tree.unflatten(self._state_structure, typed_leaves)

    def _infer_state_types(self, attributes: AttributeValues | None) -> Any:
        """Promote dtypes to a fixed point: an integer from `reset` may become a float in `step`."""
        uint32 = jax.ShapeDtypeStruct((), np.uint32)
        action = jax.eval_shape(
            lambda rows: jax.tree.map(lambda leaf: leaf[0], self._decode_actions(rows)),
            jax.ShapeDtypeStruct((1, self._action_size), np.float32),
        )
        try:
            initial_state = jax.eval_shape(self._reset_env, attributes, uint32).state
            types, previous_types = jax.tree.map(_promote_types, initial_state, initial_state), None
            while types != previous_types:
                env_output, _, _ = jax.eval_shape(
                    self._step_env, attributes, types, action, uint32, uint32
                )
                types, previous_types = jax.tree.map(_promote_types, types, env_output.state), types
        except (TypeError, ValueError) as error:
            raise Error(
                "The environment's state must be a tree of arrays, with the same structure and "
                f"shapes from reset() and from step(). {error}"
            ) from error
        return types


def _promote_types(first: Any, second: Any) -> jax.ShapeDtypeStruct:
    if first.shape != getattr(second, "shape", None):
        raise ValueError(f"An array of shape {first.shape} becomes {second}.")
    dtype = first.dtype if _is_key(first) else jnp.promote_types(first.dtype, second.dtype)
    return jax.ShapeDtypeStruct(first.shape, jax.dtypes.canonicalize_dtype(dtype, True))


def _is_traceable(value: Any) -> bool:
    leaves = jax.tree.leaves(value)
    return bool(leaves) and not any(isinstance(leaf, str) for leaf in leaves)


def _to_array(value: Any) -> np.ndarray:
    return np.asarray(value, jax.dtypes.canonicalize_dtype(np.asarray(value).dtype))


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _unwrap_key(leaf: Array) -> Array:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf
