"""Conversion of a table of transitions to an environment spec and one rollout."""

import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.datasets.reading import FORMAT_HINT, RowLocator, TransitionTable, read_transition_table
from rollick.envs.masks import MASK_KEY
from rollick.envs.spec import MAX_REWARD, EnvSpec
from rollick.errors import Error
from rollick.files import wrap_read_errors
from rollick.spaces.actions import ActionCodec
from rollick.spaces.detection import find_offsets
from rollick.spaces.encoding import ObservationEncoding
from rollick.spaces.layout import get_space_leaves
from rollick.spaces.observations import ObservationCodec
from rollick.tables.names import normalize_name
from rollick.types import Transition

MAX_DISCRETE_STATES = 10_000  # one integer column with a smaller range is a Discrete observation
MAX_EXACT_INTEGER = 2**53  # in float64
OFFSET_SAMPLE_COUNT = 256  # the rows from which large offsets are detected


def read_rollout(path: Path, env_spec: EnvSpec | None) -> tuple[EnvSpec, Transition]:
    """Read an offline dataset as one rollout.

    Args:
        path: A table or .npz file of transitions.
        env_spec: Spec of the environment, or None to infer the spaces from the data.

    Returns:
        The spec, and transitions with leading shape [row, 1]. The rows may be in any order, so
        each one that is not terminated is marked as truncated.

    Raises:
        Error: The file is unreadable, does not match `env_spec` or does not fit in memory.
    """
    try:
        dataset, locator = read_transition_table(path)
        with wrap_read_errors(path, FORMAT_HINT):
            return _create_rollout(dataset, locator, env_spec)
    except MemoryError:
        raise Error(f"Cannot load {path}: it does not fit in memory. Use fewer rows.") from None


def _create_rollout(
    dataset: TransitionTable, locator: RowLocator, env_spec: EnvSpec | None
) -> tuple[EnvSpec, Transition]:
    locator.reject_rows(dataset.action % 1 != 0, "an action that is not an integer")
    locator.reject_rows(
        abs(dataset.action.astype(np.float64)) >= MAX_EXACT_INTEGER, "an action that is too large"
    )
    locator.reject_rows(
        abs(dataset.reward.astype(np.float64)) >= MAX_REWARD, f"a reward beyond ±{MAX_REWARD:g}"
    )
    spec = (env_spec or _infer_env_spec(dataset))._replace(goals=None)
    if dataset.mask.size and not spec.mask_source:
        spec = spec._replace(mask_source="info")

    column_order = _get_column_order(spec.obs_codec, dataset.obs_names)
    obs = _encode_observations(spec.obs_codec, dataset.obs[:, column_order], locator)
    next_obs = _encode_observations(spec.obs_codec, dataset.next_obs[:, column_order], locator)
    action = _encode_actions(spec.action_codec, dataset.action, locator)
    mask = next_mask = None
    if spec.mask_source:
        mask, next_mask = _encode_masks(spec, dataset, obs, next_obs)
        is_legal = np.take_along_axis(mask, action[..., None].astype(int), axis=2)
        locator.reject_rows(~is_legal, "an action that its mask excludes")
    reward = dataset.reward[:, 0].astype(np.float32)
    terminated = dataset.terminated[:, 0] > 0
    rollout = Transition(
        obs=obs,
        action=action,
        log_prob=0 * reward,
        reward=reward.clip(-1, 1) if spec.clips_rewards else reward,
        next_obs=next_obs,
        terminated=terminated,
        truncated=~terminated,
        task_index=np.zeros(len(obs), np.int16),
        mask=mask,
        next_mask=next_mask,
    )
    return spec, Transition(*(None if field is None else field[:, None] for field in rollout))


def _infer_env_spec(dataset: TransitionTable) -> EnvSpec:
    obs_space, encoding = _infer_observation_space(dataset), ObservationEncoding()
    if isinstance(obs_space, spaces.Box) and dataset.obs.dtype.itemsize > 4:
        samples = dataset.obs[:: 1 + len(dataset.obs) // OFFSET_SAMPLE_COUNT].astype(np.float64)
        if offsets := find_offsets(samples, is_integer=False):
            obs_space = spaces.Box(-np.inf, np.inf, obs_space.shape, np.float64)
            encoding = ObservationEncoding(offsets=tuple(offsets))
    obs_codec = ObservationCodec(obs_space, encoding=encoding)
    return EnvSpec(obs_codec, ActionCodec(_infer_action_space(dataset)), None, None)


def _infer_observation_space(dataset: TransitionTable) -> spaces.Space[Any]:
    if dataset.obs.shape[1] == 1:
        states = np.concatenate([dataset.obs, dataset.next_obs], dtype=np.float64)
        is_integer = abs(states).max() < MAX_EXACT_INTEGER and not (states % 1).any()
        if is_integer and np.ptp(states) < MAX_DISCRETE_STATES:
            return spaces.Discrete(int(np.ptp(states)) + 1, start=int(states.min()))
    return spaces.Box(-np.inf, np.inf, dataset.obs.shape[1:], np.float32)


def _infer_action_space(dataset: TransitionTable) -> spaces.Space[Any]:
    low, high = dataset.action.min(0).astype(np.int64), dataset.action.max(0).astype(np.int64)
    if len(low) > 1:
        return spaces.MultiDiscrete(high - low + 1, start=low)
    # A mask determines the action count. Actions then start at 0, if all of them fit that range.
    action_count = dataset.mask.shape[1] or high[0] - low[0] + 1
    is_zero_based = dataset.mask.size and low[0] >= 0 and high[0] < action_count
    return spaces.Discrete(action_count, start=0 if is_zero_based else low[0])


def _get_column_order(codec: ObservationCodec, names: list[str]) -> list[int] | slice:
    """Match columns to the leaves of a Dict space by name, since its keys are unordered."""
    if len(names) != codec.size:
        raise Error(f"its observations have {len(names)} numbers, the environment's {codec.size}.")
    leaves = get_space_leaves(codec.space, "observation")
    if all(None not in leaf.tuple_lengths for leaf in leaves):
        return slice(None)
    order = []
    for leaf in leaves:
        key = normalize_name("_".join(map(str, leaf.path)))
        indices = [index for index, name in enumerate(names) if name == key] or sorted(
            (index for index, name in enumerate(names) if re.fullmatch(rf"{key}_?\d+", name)),
            key=lambda index: (len(names[index]), names[index]),
        )
        if len(indices) != leaf.size:
            raise Error(f"{leaf.name} needs {leaf.size} of its columns, named {key} or {key}_0...")
        order += indices
    return order


def _encode_observations(
    codec: ObservationCodec, columns: np.ndarray, locator: RowLocator
) -> np.ndarray:
    leaves = get_space_leaves(codec.space, "observation")
    boundaries = list(itertools.accumulate(leaf.size for leaf in leaves))[:-1]
    batches = zip(leaves, np.split(columns, boundaries, axis=1), strict=True)
    with np.errstate(over="ignore"):
        rows = codec.encode_leaf_batches({leaf.name: batch for leaf, batch in batches}, np)
    if rows.dtype == np.uint8:
        locator.reject_rows(rows != columns, "a pixel that is not an integer from 0 to 255")
    if invalid_row := codec.find_invalid_row(rows):
        row, cause = invalid_row
        raise Error(f"{locator.describe_row(row)} has an invalid observation: {cause}.")
    return rows


def _encode_actions(codec: ActionCodec, columns: np.ndarray, locator: RowLocator) -> np.ndarray:
    if columns.shape[1] != len(codec.discrete_action_sizes) or codec.is_action_bounded:
        raise Error(f"its {columns.shape[1]} action columns do not match {codec.space}.")
    leaves = get_space_leaves(codec.space, "action")
    indices = columns.astype(np.float64) - np.concatenate([leaf.get_bounds()[0] for leaf in leaves])
    is_out_of_range = (indices < 0) | (indices >= codec.discrete_action_sizes)
    locator.reject_rows(is_out_of_range, f"an action outside {codec.space}")
    return indices.astype(np.float32)


def _encode_masks(
    spec: EnvSpec, dataset: TransitionTable, obs: np.ndarray, next_obs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    mask, next_mask = dataset.mask, dataset.next_mask
    if spec.mask_source == "observation":
        mask_columns = spec.obs_codec.get_key_columns(MASK_KEY)
        mask, next_mask = obs[:, mask_columns], next_obs[:, mask_columns]
    action_count = sum(spec.action_codec.discrete_action_sizes)
    if mask.shape[1] != action_count:
        raise Error(
            f"mask and next_mask need a column for each of the {action_count} discrete actions, "
            f"but have {mask.shape[1]}."
        )
    return spec.action_codec.split_mask(mask), spec.action_codec.split_final_mask(next_mask)
