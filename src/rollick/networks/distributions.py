"""The action distribution for every action space: a product of normals and categoricals.

In shapes, `dimension` indexes the discrete action dimensions and `action` the actions of one,
padded to the size of the largest.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array

LOG_STD_RANGE = (-5.0, 1.0)
MASKED_LOGIT = -1e9  # finite, so that p * log(p) is 0 and not NaN
_LOG_SQRT_TAU = 0.5 * math.log(math.tau)


def mask_logits(task: TaskSpec, logits: Array, mask: Array | None) -> Array:
    """Set the logits of illegal actions and of padding to `MASKED_LOGIT`.

    Args:
        task: Supplies the size of each discrete dimension.
        logits: Shape [batch, dimension, action].
        mask: True for legal actions, with the shape of `logits`. None masks only the padding.
    """
    sizes = task.discrete_action_sizes
    if mask is None and len(set(sizes)) > 1:
        mask = np.arange(max(sizes)) < np.array(sizes)[:, None]
    return logits if mask is None else jnp.where(mask, logits, MASKED_LOGIT)


def encode_one_hot(task: TaskSpec, action: Array) -> Array:
    """One-hot encode the discrete columns of [batch, action_size] as [batch, dimension, action]."""
    discrete_actions = action[:, len(task.is_action_bounded) :]
    return _to_one_hot(discrete_actions, max(task.discrete_action_sizes, default=1))


def _to_one_hot(indices: Array, class_count: int) -> Array:
    return indices[:, :, None] == np.arange(class_count, dtype=indices.dtype)


class ActionDistribution(NamedTuple):
    """Independent normals for continuous dimensions, and a categorical for each discrete one."""

    mean: Array  # [batch, continuous dimension]
    log_std: Array  # [batch, continuous dimension]
    log_probs: Array  # [batch, dimension, action]

    @staticmethod
    def get_parameter_count(task: TaskSpec) -> int:
        """Return the number of actor outputs that `from_outputs` takes."""
        return 2 * len(task.is_action_bounded) + task.logit_count

    @classmethod
    def from_outputs(
        cls, task: TaskSpec, outputs: Array, mask: Array | None
    ) -> "ActionDistribution":
        """Build the distribution from the actor's head.

        Args:
            task: Supplies the action dimensions.
            outputs: Shape [batch, parameter]: the means, the raw log stds, then the logits.
            mask: True for legal actions, of shape [batch, dimension, action], or None.
        """
        continuous_size, discrete_sizes = len(task.is_action_bounded), task.discrete_action_sizes
        mean, raw_log_std, logits = jnp.split(outputs, [continuous_size, 2 * continuous_size], 1)
        low, high = LOG_STD_RANGE
        log_std = low + (high - low) * jax.nn.sigmoid(raw_log_std + 1.2)  # the initial std is 0.68
        max_size = max(discrete_sizes, default=1)
        logits = logits.reshape(outputs.shape[0], len(discrete_sizes), max_size)
        return cls(mean, log_std, jax.nn.log_softmax(mask_logits(task, logits, mask)))

    def sample_actions(self, noise: Array) -> Array:
        """Sample by reparameterization and the Gumbel-max trick. Zero noise returns the mode.

        Args:
            noise: From `TaskSpec.draw_action_noise`, of shape [batch, noise_size].

        Returns:
            Unsquashed actions of shape [batch, action_size].
        """
        continuous_size = self.mean.shape[1]
        gumbel_noise = noise[:, continuous_size:].reshape(self.log_probs.shape)
        discrete_actions = jnp.argmax(self.log_probs + gumbel_noise, -1).astype(jnp.float32)
        continuous_actions = self.sample_continuous(noise[:, :continuous_size])
        return jnp.concatenate([continuous_actions, discrete_actions], 1)

    def sample_continuous(self, noise: Array) -> Array:
        """Return `mean + std * noise`, of shape [batch, continuous dimension]."""
        return self.mean + jnp.exp(self.log_std) * noise

    def log_prob(self, action: Array) -> Array:
        """Return the log-probability [batch] of the unsquashed `action` [batch, action_size]."""
        continuous_size = self.mean.shape[1]
        z_score = (action[:, :continuous_size] - self.mean) * jnp.exp(-self.log_std)
        log_density = jnp.sum(-0.5 * z_score * z_score - self.log_std - _LOG_SQRT_TAU, 1)
        one_hot = _to_one_hot(action[:, continuous_size:], self.log_probs.shape[2])
        return log_density + jnp.sum(one_hot * self.log_probs, (1, 2))

    def compute_entropy(self) -> Array:
        """Return the entropy of the whole distribution, of shape [batch]."""
        return self.compute_continuous_entropy() + self.compute_discrete_entropy()

    def compute_continuous_entropy(self) -> Array:
        """Return the summed entropy of the normals, of shape [batch]."""
        return jnp.sum(self.log_std + (0.5 + _LOG_SQRT_TAU), 1)

    def compute_discrete_entropy(self) -> Array:
        """Return the summed entropy of the categoricals, of shape [batch]."""
        return -jnp.sum(jnp.exp(self.log_probs) * self.log_probs, (1, 2))

    def compute_log_barrier(self) -> Array:
        """Return the mean log-probability of legal actions, summed over dimensions: shape [batch].

        This is the log-barrier regularizer of Agarwal et al. (arXiv 1908.00261). Unlike that of the
        entropy, its gradient does not vanish as an action's probability approaches zero.
        """
        is_legal = self.log_probs > MASKED_LOGIT / 2
        return jnp.sum(jnp.where(is_legal, self.log_probs, 0).sum(2) / is_legal.sum(2), 1)
