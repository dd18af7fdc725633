"""The inputs, TD targets and critic loss that the off-policy updates share."""

from typing import Any, NamedTuple

import jax

from rollick.agents.base import Hyperparameters, Metrics
from rollick.networks.normalization import Normalizer
from rollick.replay.buffer import NStepTransition
from rollick.types import Array

UPDATES_PER_BLOCK = 32  # gradient steps in one call of `update`
DECAY_UPDATES = 8000  # the time scale of the learning rate's decay, and of SAC's target entropy
MAX_TD_ERROR = 40  # in multiples of `tail_start`, so that one outlier cannot stall Adam


class TdBatch(NamedTuple):
    """The sampled transitions of one task."""

    steps: NStepTransition  # with normalized rewards
    importance_weights: Array | None
    noise: Array  # standard normal, for each continuous action dimension


TdBatches = tuple[TdBatch, ...]  # one for each task


class UpdateInputs(NamedTuple):
    """The `data` of an off-policy `update`."""

    batches: TdBatches  # every array has the leading axes [update, row]
    learning_rate: Array
    pessimism_weights: Array  # [task]
    update_count: Array  # gradient steps before this block
    coefficients: Hyperparameters  # the algorithm's own float32 scalars, by name


class UpdateOutputs(NamedTuple):
    """The result of an off-policy `update`."""

    networks: dict[str, Any]  # the fields of `Weights` that are trained
    learner: Any
    metrics: Metrics
    td_errors: list[Array | None]  # for each task, absolute, as [update, row]; for priorities only
    value_shifts: Array | None = None  # [task]: subtracted from the critics' outputs


def compute_td_errors(normalizer: Normalizer, outputs: Array, targets: Array) -> Array:
    """Return the errors of a critic's `outputs`, whose derivative with respect to them is 1.

    In the logarithmic tail, an error is divided by the slope at the prediction. That weight does
    not depend on the target, so the loss is still least at the mean of the targets.

    Args:
        normalizer: Supplies the tail.
        outputs: The critic's outputs, as [row].
        targets: The TD targets on the linear scale of `expand_tails`, as [row].
    """
    assert normalizer.tail_start is not None
    constant_outputs = jax.lax.stop_gradient(outputs)
    errors = normalizer.expand_tails(constant_outputs) - targets
    errors /= normalizer.compute_tail_slope(constant_outputs)
    limit = MAX_TD_ERROR * normalizer.tail_start
    return outputs - constant_outputs + errors.clip(-limit, limit)


def compute_td_loss(td_errors: Array, importance_weights: Array | None) -> Array:
    """Return the mean of the squared `td_errors` [row], weighted if weights are given."""
    if importance_weights is None:
        return (td_errors**2).mean()
    return (importance_weights * td_errors**2).mean()


def compute_twin_q_target(
    reward: Array, discount: Array, next_q1: Array, next_q2: Array, pessimism_weight: Array
) -> Array:
    """Return the TD target from two target critics' values of the next state and action.

    Args:
        reward: The n-step reward, as [row].
        discount: `gamma ** n`, or 0 after a termination, as [row].
        next_q1: The first critic's value, as [row].
        next_q2: The second critic's value, as [row].
        pessimism_weight: Interpolates between the critics' mean, at 0, and their minimum, at 1,
            which is clipped double Q-learning (Fujimoto et al., arXiv 1802.09477, eq. 10).
    """
    pessimistic_sum = next_q1 + next_q2 - pessimism_weight * abs(next_q1 - next_q2)
    return reward + discount * pessimistic_sum / 2
