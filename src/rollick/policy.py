"""Trained policies: functions from raw observations to actions in the action space."""

import contextlib
import functools
import numbers
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.backend import move_to_device
from rollick.envs.masks import MASK_KEY as MASK_KEY
from rollick.errors import Error, validate_number
from rollick.files import to_path
from rollick.networks.actor_output import ActorOutput
from rollick.networks.ensemble import (
    MAX_MEMBERS,
    EnsembleMember,
    compile_ensemble,
    split_recurrent_state,
)
from rollick.networks.model import compile_method
from rollick.networks.normalization import Normalizer
from rollick.spaces.actions import ActionCodec
from rollick.spaces.matching import validate_same_spaces
from rollick.spaces.observations import ObservationCodec
from rollick.spaces.task_spec import TaskSpec
from rollick.storage import model_file, policy_file
from rollick.storage.run_directory import POLICY_FILE

MAX_BATCH_SIZE = 4096  # a larger batch is processed in chunks
MAX_RECURRENT_STATE_MAGNITUDE = 1e9  # an LSTM's cell state grows by at most 1 per step


class Policy:
    """A trained policy, returned by `train` or `load`.

    It contains the spaces, the observation normalizer and the weights, none of which ever change.
    """

    def __init__(self, contents: policy_file.PolicyData):
        self.data = contents
        self._task_spec = contents.model.tasks[0]
        self.memory_size = sum(member.model.recurrent_state_size for member in contents.all_members)
        self._recurrent_state: np.ndarray | None = None
        self.tasks: dict[str, Policy] = {}  # by name; empty for a single-task policy

    def task(self, key: int | str) -> "Policy":
        """Select one task of a multi-task policy.

        Args:
            key: The task's name, or its zero-based index.

        Returns:
            A single-task policy.

        Raises:
            Error: If this is a single-task policy, or there is no such task.
        """
        if not self.tasks:
            raise Error("This policy is for a single task. Use it without selecting a task.")
        policy_by_index = {str(index): policy for index, policy in enumerate(self.tasks.values())}
        policy_by_key = policy_by_index | self.tasks
        if not isinstance(key, str | numbers.Integral) or str(key) not in policy_by_key:
            raise Error(
                f"There is no task {key!r:.100}. Choose from {_format_task_names(self.tasks)}."
            )
        return policy_by_key[str(key)]

    @property
    def observation_space(self) -> spaces.Space:
        """The observation space of the training environment."""
        return self.data.obs_codec.space

    @property
    def action_space(self) -> spaces.Space:
        """The action space of the training environment."""
        return self.data.action_codec.space

    @property
    def stochastic(self) -> bool:
        """Whether actions are sampled, because that scored higher than the most likely actions."""
        return self.data.stochastic

    @property
    def needs_mask(self) -> bool:
        """Whether `act` requires `mask`: training used action masks that observations lack."""
        return self.data.mask_source == "caller"

    def act(self, obs: Any, mask: Any = None) -> Any:
        """Compute actions, and advance the recurrent state of a recurrent policy.

        Args:
            obs: One observation, a list of observations, or a vector environment's batch.
            mask: The action mask: True for each legal discrete action. Required if `needs_mask`.

        Returns:
            One action, or for a batch the actions in the layout of a vector environment.

        Raises:
            Error: If `obs` does not match the observation space, or `mask` is missing or invalid.
        """
        rows, is_batch = self._encode_observations(obs)
        actions, self._recurrent_state = self._select_actions(rows, mask, self._recurrent_state)
        codec = self.data.action_codec
        return codec.decode_batch(actions) if is_batch else codec.decode_actions(actions)[0]

    def act_on_each(self, observations: list[Any], mask: Any = None) -> list[Any]:
        """Like `act`, but from a list of observations to a list of actions."""
        actions, self._recurrent_state = self.step(observations, mask, self._recurrent_state)
        return actions

    def step(
        self, observations: list[Any], mask: Any = None, memory: Any = None
    ) -> tuple[list[Any], np.ndarray | None]:
        """Like `act_on_each`, but the caller keeps the recurrent state.

        Args:
            observations: A list of observations.
            mask: The action mask, as for `act`.
            memory: The recurrent state from the previous call, of shape
                [len(observations), memory_size]. None at the start of the episodes.

        Returns:
            The list of actions, and the next recurrent state or None for a feedforward policy.

        Raises:
            Error: If an observation, `mask` or `memory` is invalid.
        """
        rows = self.data.obs_codec.encode_list(observations)
        self._validate_rows(rows, is_batch=True)
        state = None if memory is None else self._parse_recurrent_state(memory, len(rows))
        actions, next_state = self._select_actions(rows, mask, state)
        return self.data.action_codec.decode_actions(actions), next_state

    def value(self, obs: Any, mask: Any = None) -> Any:
        """Estimate the discounted return, without advancing the recurrent state.

        Args:
            obs: One observation or a batch, as for `act`.
            mask: The action mask. Only policies that learn action values use it.

        Returns:
            A float, or an array of shape [batch], in the environment's reward units.

        Raises:
            Error: If `obs` or `mask` is invalid.
        """
        rows, is_batch = self._encode_observations(obs)
        models, member_weights = zip(*self.data.all_members, strict=True)
        has_action_values = any(
            model.architecture.is_greedy or model.architecture.has_q_critics for model in models
        )
        action_mask = self._resolve_action_mask(rows, mask) if has_action_values else None
        recurrent_state = self._resolve_recurrent_state(len(rows), self._recurrent_state)
        member_states = split_recurrent_state(models, recurrent_state)
        member_values = []
        for model, weights, state in zip(models, member_weights, member_states, strict=True):
            compute_value = functools.partial(compile_method(model, "compute_value"), weights)
            member_values.append(_call_in_batches(compute_value, rows, action_mask, state))
        values = np.mean(member_values, 0)
        return values if is_batch else float(values[0])

    def action_values(self, obs: Any) -> np.ndarray:
        """Compute the Q-value of every action, including illegal ones.

        Args:
            obs: One observation or a batch, as for `act`.

        Returns:
            An array of shape [action] or [batch, action], in the environment's reward units.

        Raises:
            Error: Unless this is a DQN or FQI policy with one discrete action dimension.
        """
        members = self.data.all_members
        is_greedy = all(member.model.architecture.is_greedy for member in members)
        if len(self._task_spec.discrete_action_sizes) > 1 or not is_greedy:
            raise Error(
                "Only DQN and FQI policies with one discrete action dimension have action_values."
            )
        rows, is_batch = self._encode_observations(obs)
        functions = (
            functools.partial(compile_method(model, "compute_action_values"), weights)
            for model, weights in members
        )
        values = np.mean([_call_in_batches(function, rows) for function in functions], 0)
        return values if is_batch else values[0]

    def resized(self, observation_space: spaces.Space, action_space: spaces.Space) -> "Policy":
        """Adapt a policy that was trained with a `scorer` to a grid or graph of another size.

        Args:
            observation_space: The new observation space, with the same features per action.
            action_space: The new action space.

        Returns:
            A new policy with the same weights.

        Raises:
            Error: If the policy has no `scorer`, or the spaces do not fit it.
        """
        obs_codec, action_codec = ObservationCodec(observation_space), ActionCodec(action_space)
        task_spec, members = TaskSpec.from_codecs(obs_codec, action_codec), []
        for model, weights in self.data.all_members:
            if not (encoder := model.architecture.trunk.action_encoder):
                raise Error("Only a policy that was trained with a scorer can be resized.")
            feature_count = encoder.get_feature_count(task_spec)
            expected_count = encoder.get_feature_count(self._task_spec)
            if feature_count != expected_count:
                raise Error(
                    f"This policy needs {expected_count} features per action, but "
                    f"observation_space has {feature_count}."
                )
            # An action encoder ignores the normalizer, but a policy file needs one of this size.
            normalizer = Normalizer.create_constant((task_spec.continuous_obs_size,), std=1)
            members.append(
                EnsembleMember(
                    model._replace(tasks=(task_spec,)), weights._replace(obs_scaling=(normalizer,))
                )
            )
        return Policy(
            self.data._replace(
                obs_codec=obs_codec,
                action_codec=action_codec,
                model=members[0].model,
                weights=members[0].weights,
                ensemble_members=tuple(members[1:]),
            )
        )

    def reset(self, seed: int | None = None, *, ended: Any = None) -> None:
        """Reset the recurrent state. Call it between episodes.

        Args:
            seed: If set, reseeds the sampling of a stochastic policy.
            ended: When acting on batches, True for each row to reset. By default all are reset.

        Raises:
            Error: If `seed` is not a non-negative integer, or `ended` has the wrong shape or dtype.
        """
        if seed is not None:
            validate_number("seed", seed, 0, integer=True)
            self._rng = np.random.default_rng(seed)
        state = self._recurrent_state
        if ended is None or state is None:
            self._recurrent_state = None
        elif np.shape(ended) == (len(state),) and np.asarray(ended).dtype == bool:
            self._recurrent_state = np.where(np.asarray(ended)[:, None], np.float32(0), state)
        else:
            raise Error(f"ended must contain True or False for each of the {len(state)} rows.")

    def save(self, path: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write the policy atomically as one safetensors file.

        Args:
            path: The file to write. An existing policy file is replaced.
            replace: Whether to replace an existing file that is not a policy.

        Raises:
            Error: If `path` is another kind of file and `replace` is false, or the write fails.
        """
        self.write_file(model_file.validate_save_path(path, "policy", replace))

    def write_file(self, path: Path) -> None:
        """Write the policy without validating `path`. Only a run's own writer may do that."""
        policy_file.write_policy_file(path, self.data)

    def act_on_encoded(
        self,
        rows: np.ndarray,
        rng: np.random.Generator,
        action_mask: np.ndarray | None,
        recurrent_state: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Like `step`, but on encoded observations, actions and masks, without validating them.

        Args:
            rows: Encoded observations of shape [batch, obs_size].
            rng: The source of sampling noise for a stochastic policy.
            action_mask: Shape [batch, discrete dimension, action], or None.
            recurrent_state: Shape [batch, memory_size], or None at the start of the episodes.

        Returns:
            Encoded actions of shape [batch, action_size], and the next recurrent state.
        """
        noise = self.draw_action_noise(rng, len(rows))
        state = self._resolve_recurrent_state(len(rows), recurrent_state)
        return self.split(_call_in_batches(self.compiled_act, rows, noise, action_mask, state))

    def draw_action_noise(self, rng: np.random.Generator, row_count: int) -> np.ndarray:
        """Return noise of shape [row_count, noise_size]: zeros for a deterministic policy."""
        if self.data.stochastic:
            return self._task_spec.draw_action_noise(rng, row_count)
        return np.zeros((row_count, self._task_spec.noise_size), np.float32)

    def split(self, acted: Any) -> tuple[Any, Any]:
        """Unpack `acted`, a result of `compiled_act`, into the actions and the recurrent state."""
        output = ActorOutput.unpack(acted, self._task_spec.action_size)
        return output.env_action, output.recurrent_state

    @functools.cached_property
    def compiled_act(self) -> Any:
        """A function from (rows, noise, action_mask, recurrent_state) to a packed `ActorOutput`."""
        models, member_weights = zip(*self.data.all_members, strict=True)
        actor_weights = move_to_device(tuple(weights.actor_weights for weights in member_weights))
        if self.data.ensemble_members:
            return functools.partial(compile_ensemble(models), actor_weights)
        return functools.partial(compile_method(models[0], "act"), actor_weights[0])

    def get_observation_mask(self, rows: Any) -> Any:
        """Return the flat mask within encoded observations, or None if training did not use it."""
        if self.data.mask_source != "observation":
            return None
        return rows[:, self.data.obs_codec.get_key_columns(MASK_KEY)]

    @functools.cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def _encode_observations(self, obs: Any) -> tuple[np.ndarray, bool]:
        rows, is_batch = self.data.obs_codec.encode_observations(obs)
        self._validate_rows(rows, is_batch)
        return rows, is_batch

    def _validate_rows(self, rows: np.ndarray, is_batch: bool) -> None:
        if invalid_row := self.data.obs_codec.find_invalid_row(rows):
            row_index, description = invalid_row
            location = f" in row {row_index}" if is_batch else ""
            raise Error(f"{description}{location}. Pass a value in the observation space.")

    def _select_actions(
        self, rows: np.ndarray, mask: Any, recurrent_state: Any
    ) -> tuple[np.ndarray, Any]:
        action_mask = self._resolve_action_mask(rows, mask)
        return self.act_on_encoded(rows, self._rng, action_mask, recurrent_state)

    def _resolve_action_mask(self, rows: np.ndarray, mask: Any) -> np.ndarray | None:
        """Intersect the caller's `mask` with the mask within the observations."""
        codec, obs_mask = self.data.action_codec, self.get_observation_mask(rows)
        if obs_mask is not None:
            mask = obs_mask if mask is None else obs_mask * codec.flatten_mask(mask, len(rows))
        if mask is None and self.needs_mask:
            raise Error(
                "This policy was trained with action masks, and without one it could choose an "
                "illegal action. Pass the environment's, as in act(obs, mask=info['action_mask'])."
            )
        return None if mask is None else codec.encode_mask(mask, len(rows))

    def _resolve_recurrent_state(
        self, row_count: int, state: np.ndarray | None
    ) -> np.ndarray | None:
        """Replace None with the initial state, and check the batch size of any other state."""
        if state is None:
            return np.zeros((row_count, self.memory_size), np.float32) if self.memory_size else None
        if len(state) != row_count:
            raise Error(
                f"The policy has recurrent state for {len(state)} episodes, but received "
                f"{row_count} observations. Pass one per episode, or call reset() first."
            )
        return state

    def _parse_recurrent_state(self, memory: Any, row_count: int) -> np.ndarray:
        expected_shape = row_count, self.memory_size
        with contextlib.suppress(TypeError, ValueError):
            state = np.asarray(memory, np.float32)
            if (
                state.shape == expected_shape
                and (abs(state) <= MAX_RECURRENT_STATE_MAGNITUDE).all()
            ):
                return state
        raise Error(
            "memory must be the recurrent state that the previous step returned, with "
            f"{self.memory_size} numbers for each of the {row_count} observations. Omit it at the "
            "start of an episode."
        )

    def __getstate__(self) -> dict[str, Any]:
        """Omit the compiled function when a run pickles the policy for its own workers."""
        return {name: value for name, value in vars(self).items() if name != "compiled_act"}

    def __repr__(self) -> str:
        mode = "stochastic" if self.stochastic else "deterministic"
        if self.data.ensemble_members:
            mode += f", of {len(self.data.all_members)} members"
        return f"<Policy, {mode}: {self.observation_space} -> {self.action_space}>"


class MultiTaskPolicy(Policy):
    """One policy for each of several tasks. Select one with `task` before acting.

    Args:
        tasks: The single-task policies, by task name.
        latest_task_index: The index of the task whose policy comes from the latest training step.
    """

    def __init__(self, tasks: dict[str, Policy], latest_task_index: int):
        self.tasks = tasks
        self.latest_task_index = latest_task_index
        self._recurrent_state = None

    def __getattr__(self, name: str) -> Any:
        if name not in ("data", "memory_size", "_task_spec"):
            raise AttributeError(name)
        raise Error(
            f"This policy is for several tasks: {_format_task_names(self.tasks)}. Choose one, with "
            "policy.task(0) or --task 0, or pass its directory, such as task-0."
        )

    def reset(self, seed: int | None = None, *, ended: Any = None) -> None:
        """Call `Policy.reset` on the policy of every task."""
        for policy in self.tasks.values():
            policy.reset(seed, ended=ended)

    def write_file(self, path: Path) -> None:
        """Write the policies of all tasks as one file, without validating `path`."""
        tasks = {name: policy.data for name, policy in self.tasks.items()}
        policy_file.write_policy_file(
            path, policy_file.MultiTaskPolicyData(tasks, self.latest_task_index)
        )

    def __repr__(self) -> str:
        return f"<Policy for several tasks: {_format_task_names(self.tasks)}>"


def _format_task_names(names: Iterable[str]) -> str:
    return ", ".join(f"{index} {name!r:.100}" for index, name in enumerate(names))


def load(path: str | os.PathLike[str], task: int | str | None = None) -> Policy:
    """Load a policy. Loading never executes code from the file.

    Args:
        path: A policy file, or a run directory, whose best policy is loaded.
        task: For a multi-task policy, the name or zero-based index of the task to select.

    Returns:
        The policy.

    Raises:
        Error: If the file is missing, corrupt or not a policy, or there is no such task.
    """
    data = policy_file.read_policy_file(resolve_policy_path(to_path(path)))
    if isinstance(data, policy_file.PolicyData):
        policy = Policy(data)
    else:
        tasks = {name: Policy(task_data) for name, task_data in data.tasks.items()}
        policy = MultiTaskPolicy(tasks, data.latest_task_index)
    return policy if task is None else policy.task(task)


def resolve_policy_path(path: Path) -> Path:
    """Return the policy file within `path` if that is a directory, or else `path`."""
    return path / POLICY_FILE if os.path.isdir(path) else path


def resolve_policy(policy: Policy | str | os.PathLike[str]) -> Policy:
    """Return `policy`, loading it first if it is a path."""
    return policy if isinstance(policy, Policy) else load(policy)


def ensemble(policies: Iterable[Policy | str | os.PathLike[str]]) -> Policy:
    """Combine policies: sum their discrete probabilities, and average their continuous actions.

    Args:
        policies: Policies, policy files or run directories, all with the same spaces.

    Returns:
        One policy, which is stochastic if more than half of `policies` are.

    Raises:
        Error: If the spaces differ, or there are no members or more than 256.
    """
    if isinstance(policies, str) or not isinstance(policies, Iterable):
        raise Error(f"ensemble takes a list of policies or paths, not {policies!r:.100}.")
    policy_data = [resolve_policy(policy).data for policy in policies]
    member_count = sum(len(data.all_members) for data in policy_data)
    validate_number("The number of members", member_count, 1, MAX_MEMBERS, integer=True)
    first_data = policy_data[0]
    for ordinal, data in enumerate(policy_data, 1):
        validate_same_spaces(first_data, data, "the first policy", f"policy {ordinal}")
        if data.obs_codec.images != first_data.obs_codec.images:
            raise Error(
                f"Only one of policies 1 and {ordinal} has an image encoder. Retrain the other."
            )
    # The codec with the most offsets loses the least precision.
    obs_codec = max(
        (data.obs_codec for data in policy_data), key=lambda codec: len(codec.encoding.offsets)
    )
    members = [member for data in policy_data for member in data.rebase_members(obs_codec)]
    return Policy(
        first_data._replace(
            obs_codec=obs_codec,
            weights=members[0].weights,
            ensemble_members=tuple(members[1:]),
            mask_source=next((data.mask_source for data in policy_data if data.mask_source), None),
            stochastic=2 * sum(data.stochastic for data in policy_data) > len(policy_data),
            env_id=first_data.env_id if len({data.env_id for data in policy_data}) == 1 else None,
        )
    )


def get_padded_batch_size(row_count: int) -> int:
    """Round `row_count` up to a power of two, so that few batch shapes are compiled."""
    return 1 << (row_count - 1).bit_length()


def pad_batch(rows: Any, batch_size: int) -> Any:
    """Append rows of zeros to `rows` up to `batch_size`. None is returned unchanged."""
    if rows is None or len(rows) == batch_size:
        return rows
    padding = np.zeros((batch_size - len(rows), *rows.shape[1:]), rows.dtype)
    return np.concatenate([rows, padding])


def _call_in_batches(function: Any, *arrays: Any) -> np.ndarray:
    """Call `function` on padded chunks of at most `MAX_BATCH_SIZE` rows. An array may be None."""
    row_count = len(arrays[0])
    if row_count > MAX_BATCH_SIZE:
        results = []
        for start in range(0, row_count, MAX_BATCH_SIZE):
            stop = start + MAX_BATCH_SIZE
            chunks = (None if array is None else array[start:stop] for array in arrays)
            results.append(_call_in_batches(function, *chunks))
        return np.concatenate(results)
    batch_size = get_padded_batch_size(row_count)
    if batch_size == row_count:
        return np.asarray(function(*arrays))
    return np.asarray(function(*(pad_batch(array, batch_size) for array in arrays)))[:row_count]
