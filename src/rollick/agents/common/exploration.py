"""Exploration settings that the off-policy agents share."""

from rollick.agents.base import Collection

# Noise that is repeated for several steps moves a robot farther than independent noise does.
OFF_POLICY_COLLECTION = Collection(
    copies=8, steps=128, allows_overlap=True, noise_repeat_counts=(1, 8, 1, 16, 1, 4, 1, 2)
)
# Gumbel noise at this scale outweighs every Q-value but not a mask, so the action is uniform among
# the legal ones.
UNIFORM_ACTION_NOISE_SCALE = 1e6
