"""The static description of a task that networks and agents depend on."""

import math
from typing import NamedTuple

import numpy as np

from rollick.spaces.actions import ActionCodec
from rollick.spaces.goals import GoalIndices
from rollick.spaces.images import ImageLayout
from rollick.spaces.observations import ObservationCodec


class TaskSpec(NamedTuple):
    """The sizes of a task's encoded observations and actions. It is hashable."""

    continuous_obs_size: int  # continuous observation dimensions, including pixels
    discrete_obs_sizes: tuple[int, ...]  # the number of values of each discrete dimension
    is_action_bounded: tuple[bool, ...]  # one entry per continuous action dimension
    discrete_action_sizes: tuple[int, ...]  # the number of actions of each discrete dimension
    episode_limit: int | None = None
    images: tuple[ImageLayout, ...] = ()
    goals: GoalIndices | None = None  # set if hindsight relabeling is possible
    box_shapes: tuple[tuple[int, ...], ...] = ()  # of each Box in the observation space

    @classmethod
    def from_codecs(cls, obs_codec: ObservationCodec, action_codec: ActionCodec) -> "TaskSpec":
        """Return the spec of the codecs' spaces, with no `episode_limit` and no `goals`."""
        return cls(
            continuous_obs_size=obs_codec.continuous_obs_size,
            discrete_obs_sizes=obs_codec.discrete_obs_sizes,
            is_action_bounded=action_codec.is_action_bounded,
            discrete_action_sizes=action_codec.discrete_action_sizes,
            images=obs_codec.images,
            box_shapes=obs_codec.box_shapes,
        )

    @property
    def non_image_obs_size(self) -> int:
        """The number of continuous observation dimensions that are not pixels."""
        return self.continuous_obs_size - sum(math.prod(image.shape) for image in self.images)

    @property
    def one_hot_obs_size(self) -> int:
        """The length of an observation with its discrete dimensions one-hot encoded."""
        return self.continuous_obs_size + sum(self.discrete_obs_sizes)

    @property
    def obs_size(self) -> int:
        return self.continuous_obs_size + len(self.discrete_obs_sizes)

    @property
    def action_size(self) -> int:
        return len(self.is_action_bounded) + len(self.discrete_action_sizes)

    @property
    def logit_count(self) -> int:
        """Each discrete dimension is padded to the largest, so that the logits form one array."""
        return len(self.discrete_action_sizes) * max(self.discrete_action_sizes, default=0)

    @property
    def noise_size(self) -> int:
        return len(self.is_action_bounded) + self.logit_count

    def draw_action_noise(self, rng: np.random.Generator, row_count: int) -> np.ndarray:
        """Draw the noise for sampling actions, of shape [row_count, noise_size].

        It is standard normal for each continuous dimension, then Gumbel for each logit.
        """
        noise = np.empty((row_count, self.noise_size), np.float32)
        continuous_size = len(self.is_action_bounded)
        if continuous_size:
            noise[:, :continuous_size] = rng.standard_normal(
                (row_count, continuous_size), np.float32
            )
        if self.discrete_action_sizes:
            noise[:, continuous_size:] = rng.gumbel(size=(row_count, self.logit_count))
        return noise
