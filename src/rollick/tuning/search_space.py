"""The hyperparameters that are tuned, and their distributions."""

import dataclasses
from collections.abc import Collection
from typing import Any

from rollick.agents.base import Agent

# A tuple is a log-uniform range, and a list is categorical.
SEARCH_SPACE: dict[str, tuple[float, float] | list[Any]] = {
    "learning_rate": (2e-4, 1e-2),
    "gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
    "width": [32, 64, 128, 256],
    "rollout_steps": [256, 512, 1024, 2048, 4096],
    "epochs": [2, 4, 6, 10],
    "gae_lambda": [0.8, 0.9, 0.95, 0.98],
    "entropy": (1e-4, 0.05),
    "batch_size": [64, 128, 256],
    "n_steps": [1, 3, 5],
    "updates_per_step": (0.1, 1),
    "tau": (0.005, 0.1),
    "epsilon": (0.005, 0.2),
    "noise": (0.05, 0.5),
}
# More epochs would make A2C into PPO.
A2C_OVERRIDES = {"rollout_steps": [64, 128, 256, 512], "epochs": None}


def suggest_settings(trial: Any, agent: Agent, fixed_names: Collection[str]) -> dict[str, Any]:
    """Sample, through an Optuna `trial`, each setting that `agent` has and that is not fixed."""
    tunable_names = {field.name for field in dataclasses.fields(agent)} - set(fixed_names)
    space: dict[str, Any] = SEARCH_SPACE | (A2C_OVERRIDES if type(agent).__name__ == "A2C" else {})
    settings = {}
    for name, distribution in space.items():
        if name in tunable_names and isinstance(distribution, list):
            settings[name] = trial.suggest_categorical(name, distribution)
        elif name in tunable_names and distribution:
            # Rounded, so that the printed command is short and is exactly what was tried.
            settings[name] = float(f"{trial.suggest_float(name, *distribution, log=True):.2g}")
    return settings
