"""Components for writing a custom agent. docs/extending.md has an example."""

from rollick.agents.base import Agent, Collection, State, traceable
from rollick.agents.common.advantage import advantages, mask_deterministic_steps
from rollick.agents.common.optimizer import Adam
from rollick.agents.common.update import compiled_update
from rollick.networks.model import Architecture, Model
from rollick.settings import choice, setting
from rollick.types import Transition

__all__ = [
    "Adam", "Agent", "Architecture", "Collection", "Model", "State", "Transition", "advantages",
    "choice", "compiled_update", "mask_deterministic_steps", "setting", "traceable",
]  # fmt: skip
