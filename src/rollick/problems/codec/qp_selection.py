"""Methods that select the QP of each block, for a quality from 0 to 100."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rollick.errors import Error
from rollick.problems.codec.block_features import (
    OBS_LOW,
    BlockFeatures,
    compute_log_importance,
    create_observations,
)
from rollick.problems.codec.hevc import MAX_QP, MIN_QP

if TYPE_CHECKING:
    from rollick.policy import Policy

# Maps the blocks and a quality to integer QPs, [block_row, block_column].
QpSelector = Callable[[BlockFeatures, float], np.ndarray]

PRETRAINED_AGENT_PATH = Path(__file__).parent / "data/agent.safetensors"
QP_VALUES = np.arange(MIN_QP, MAX_QP + 1)  # indexed by the agent's action
QP_DECREASE_PER_DOUBLING = 5
THRESHOLD_QP_GAP = 15


def select_uniform_qps(blocks: BlockFeatures, quality: float) -> np.ndarray:
    """Give every block the same QP."""
    return _offset_base_qp(quality, np.zeros_like(blocks.importance))


def select_threshold_qps(blocks: BlockFeatures, quality: float) -> np.ndarray:
    """Use two QPs: the lower one for blocks of at least average importance."""
    offsets = THRESHOLD_QP_GAP * np.where(blocks.importance >= 1, -1 / 3, 2 / 3)
    return _offset_base_qp(quality, offsets)


def select_rule_qps(blocks: BlockFeatures, quality: float) -> np.ndarray:
    """Lower the QP by `QP_DECREASE_PER_DOUBLING` for each doubling of the importance."""
    offsets = -QP_DECREASE_PER_DOUBLING * compute_log_importance(blocks.importance)
    return _offset_base_qp(quality, offsets)


def select_blended_qps(agent: QpSelector, blocks: BlockFeatures, quality: float) -> np.ndarray:
    """Average the QPs of an agent and of `select_rule_qps`.

    The two make different errors, so their mean is about as good as the better one.
    """
    rule_quality = (quality - 22) / 0.8  # at which the rule matches the agent's file size
    return np.rint((agent(blocks, quality) + select_rule_qps(blocks, rule_quality)) / 2).astype(int)


def load_agent_selector(source: "Policy | str | os.PathLike[str]") -> QpSelector:
    """Return a selector that uses the greedy actions of a trained agent.

    Args:
        source: A policy, a policy file or a run directory.

    Raises:
        Error: If the policy's spaces are not those of the codec environment.
    """
    from rollick.policy import resolve_policy

    policy = resolve_policy(source)
    action_count = getattr(policy.action_space, "n", 0)
    if policy.observation_space.shape != OBS_LOW.shape or action_count != len(QP_VALUES):
        raise Error(
            f"The agent does not select QPs: it has observation shape "
            f"{policy.observation_space.shape} and action space {policy.action_space}, not "
            f"{OBS_LOW.shape} and Discrete({len(QP_VALUES)}). Use one from `rollick codec train`."
        )
    return functools.partial(_select_agent_qps, policy)


@functools.cache
def load_pretrained_selector() -> QpSelector:
    """Return the selector for the agent that is distributed with rollick."""
    return load_agent_selector(PRETRAINED_AGENT_PATH)


def resolve_qp_selector(method: "Policy | str | os.PathLike[str]") -> QpSelector:
    """Return the selector for a method's name, or for a trained agent blended with the rule."""
    heuristics: dict[str, QpSelector] = {
        "uniform": select_uniform_qps,
        "threshold": select_threshold_qps,
        "rule": select_rule_qps,
    }
    if str(method) in heuristics:
        return heuristics[str(method)]
    if method == "agent":
        return load_pretrained_selector()
    agent = load_pretrained_selector() if method == "blend" else load_agent_selector(method)
    return functools.partial(select_blended_qps, agent)


def _offset_base_qp(quality: float, offsets: np.ndarray) -> np.ndarray:
    base_qp = MAX_QP - quality / 100 * (MAX_QP - MIN_QP)
    return np.rint(base_qp + offsets).clip(MIN_QP, MAX_QP).astype(int)


def _select_agent_qps(policy: "Policy", blocks: BlockFeatures, quality: float) -> np.ndarray:
    actions = policy.act(create_observations(blocks.features, quality))
    return QP_VALUES[actions].reshape(blocks.importance.shape)
