"""The search space of networks: fixed layers, and slots that each select one residual block."""

import math
from typing import NamedTuple

import numpy as np

from rollick.errors import Error
from rollick.problems.nas.candidate_space import CandidateSpace, OptionIndices
from rollick.problems.nas.layers import LayerSpec


class BlockType(NamedTuple):
    """One option of a slot."""

    kernel_size: int
    expansion: float  # the hidden width divided by the stage's width
    is_gated: bool = False


SKIP_OPTION = "none"  # option 0 of every slot
FIXED_OPTION = ""  # the only option of a position that is not searched
IMAGE_BLOCKS = {
    "3x3 narrow": BlockType(kernel_size=3, expansion=0.5),
    "3x3": BlockType(kernel_size=3, expansion=1),
    "3x3 gated": BlockType(kernel_size=3, expansion=1, is_gated=True),
    "1x1 wide": BlockType(kernel_size=1, expansion=2),
}
TABLE_BLOCKS = {
    "narrow": BlockType(kernel_size=1, expansion=0.25),
    "wide": BlockType(kernel_size=1, expansion=2),
    "gated": BlockType(kernel_size=1, expansion=1, is_gated=True),
}
# The width and the number of slots of each stage.
IMAGE_STAGES = (32, 2), (64, 3), (128, 1)
TABLE_STAGES = ((128, 6),)
MAX_STEM_OUTPUT_SIDE = 16
WIDTH_MULTIPLIERS = 2 ** (-np.arange(12) / 2)

LayerKey = tuple[int, str]  # a position's index, and an option's name


class NetworkSearchSpace(NamedTuple):
    """A sequence of positions, each with one or more layers to select from."""

    positions: list[dict[str, LayerSpec]]  # the layers by option name
    slot_depths: list[int]  # the index of each slot within its stage
    slot_parameter_budget: float  # for all selected blocks together

    @classmethod
    def from_shapes(
        cls, input_shape: tuple[int, ...], output_count: int, max_parameters: int | None
    ) -> "NetworkSearchSpace":
        """Create the widest space whose fixed layers use at most half of `max_parameters`.

        Args:
            input_shape: Rows, columns and channels of one preprocessed example.
            output_count: The number of classes, or 1 for regression.
            max_parameters: The limit on a candidate's size, if any.

        Raises:
            Error: If even the narrowest fixed layers exceed `max_parameters`.
        """
        limit = math.inf if max_parameters is None else max_parameters
        for multiplier in WIDTH_MULTIPLIERS:
            positions, slot_depths = _create_positions(input_shape, output_count, multiplier)
            fixed_count = sum(
                layers[FIXED_OPTION].parameter_count
                for layers in positions
                if FIXED_OPTION in layers
            )
            if 2 * fixed_count <= limit:
                break
        if fixed_count > limit:
            raise Error(
                f"max_parameters is {max_parameters:,}, but the smallest network for this data has "
                f"{fixed_count:,} parameters. Allow at least that many."
            )
        return cls(positions, slot_depths, limit - fixed_count)

    @classmethod
    def create_linear(cls, input_shape: tuple[int, ...], output_count: int) -> "NetworkSearchSpace":
        """Create a space whose only candidate, `()`, is a linear model."""
        head = LayerSpec(
            math.prod(input_shape), output_count, has_preactivation=False, is_head=True
        )
        return cls([{FIXED_OPTION: head}], slot_depths=[], slot_parameter_budget=0)

    def create_candidate_space(self, depth_fraction: float = 1) -> CandidateSpace:
        """Return one choice for each slot, with parameter counts as the costs.

        Args:
            depth_fraction: From 0 to 1. Slots deeper than this fraction can only be skipped.
        """
        slots = [layers for layers in self.positions if FIXED_OPTION not in layers]
        costs = np.array(
            [[0, *(layer.parameter_count for layer in slot.values())] for slot in slots], float
        )
        costs[np.array(self.slot_depths) > depth_fraction * max(self.slot_depths), 1:] = np.inf
        options = {f"layer {i}": [SKIP_OPTION, *slot] for i, slot in enumerate(slots, 1)}
        return CandidateSpace(options, costs, self.slot_parameter_budget)

    def select_layers(self, candidate: OptionIndices) -> dict[LayerKey, LayerSpec]:
        """Return the layers of a candidate, from input to output."""
        option_indices, selected = iter(candidate), {}
        for position, layers in enumerate(self.positions):
            is_fixed = FIXED_OPTION in layers
            name = FIXED_OPTION if is_fixed else [SKIP_OPTION, *layers][next(option_indices)]
            if name != SKIP_OPTION:
                selected[position, name] = layers[name]
        return selected

    def count_parameters(self, candidate: OptionIndices) -> int:
        """Return the size of a candidate."""
        return sum(layer.parameter_count for layer in self.select_layers(candidate).values())


def _create_positions(
    input_shape: tuple[int, ...], output_count: int, width_multiplier: float
) -> tuple[list[dict[str, LayerSpec]], list[int]]:
    """Return the `positions` and the `slot_depths` of a space."""
    *sides, input_width = input_shape
    is_image = max(sides) > 1
    stages, block_types = (IMAGE_STAGES, IMAGE_BLOCKS) if is_image else (TABLE_STAGES, TABLE_BLOCKS)
    positions: list[dict[str, LayerSpec]] = []
    slot_depths: list[int] = []
    for base_width, slot_count in stages:
        width, is_stem = max(2, round(base_width * width_multiplier)), not positions
        if is_stem:
            stride = math.ceil(max(sides) / MAX_STEM_OUTPUT_SIDE)
            kernel_size = stride + 2 if is_image else 1
        else:
            stride, kernel_size = 2, 3
        projection = LayerSpec(
            input_width, width, kernel_size, stride, has_preactivation=not is_stem
        )
        blocks = {
            name: LayerSpec(
                width,
                width,
                block.kernel_size,
                hidden_width=math.ceil(block.expansion * width),
                is_gated=block.is_gated,
            )
            for name, block in block_types.items()
        }
        positions += [{FIXED_OPTION: projection}, *[blocks] * slot_count]
        slot_depths += range(slot_count)
        sides, input_width = [math.ceil(side / stride) for side in sides], width
    head = LayerSpec(math.prod(sides) * input_width, output_count, is_head=True)
    return [*positions, {FIXED_OPTION: head}], slot_depths
