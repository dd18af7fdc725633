"""Task-driven image coding: standard HEVC, with bits allocated for a vision model."""

from typing import TYPE_CHECKING

from rollick.errors import require_extra

with require_extra("codec"):
    from rollick.problems.codec.coder import Coded, Coder
    from rollick.problems.codec.comparison import Comparison, compare
    from rollick.problems.codec.models import open_task
    from rollick.problems.codec.regions import read_boxes, read_masks
    from rollick.problems.codec.task import Task, View

if TYPE_CHECKING:
    from rollick.problems.codec.training import train
else:

    def __getattr__(name):
        """Import `train` lazily, so that encoding does not import the training engine."""
        if name != "train":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from rollick.problems.codec.training import train

        return train


__all__ = [
    "Coded", "Coder", "Comparison", "Task", "View", "compare", "open_task", "read_boxes",
    "read_masks", "train",
]  # fmt: skip
