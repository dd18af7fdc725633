"""Reinforcement learning on JAX: a good policy for any Gymnasium environment, without tuning."""

import gc
import importlib
from typing import TYPE_CHECKING

from rollick.errors import Error

if TYPE_CHECKING:
    from rollick import bandits as bandits
    from rollick import compiled as compiled
    from rollick import games as games
    from rollick import tables as tables
    from rollick.agents.dqn import DQN
    from rollick.agents.fqi import FQI
    from rollick.agents.ppo import A2C, PPO
    from rollick.agents.sac import SAC
    from rollick.agents.td3 import DDPG, TD3
    from rollick.deploy.export import export
    from rollick.deploy.service import service
    from rollick.envs.checker import Checkup, check
    from rollick.evaluation.comparison import Comparison, compare
    from rollick.evaluation.evaluator import evaluate
    from rollick.evaluation.score import Score
    from rollick.planning.mdp import MDP
    from rollick.planning.solution import Solution
    from rollick.policy import Policy, ensemble, load
    from rollick.report.page import write_report
    from rollick.report.video import write_video
    from rollick.training.api import resume, train
    from rollick.training.multi_seed import resume_seeds, train_seeds
    from rollick.training.results import Progress, Run
    from rollick.training.seed_results import Seeds
    from rollick.tuning.study import Tuned, tune

__all__ = [
    "A2C",
    "DDPG",
    "DQN",
    "FQI",
    "MDP",
    "PPO",
    "SAC",
    "TD3",
    "Checkup",
    "Comparison",
    "Error",
    "Policy",
    "Progress",
    "Run",
    "Score",
    "Seeds",
    "Solution",
    "Tuned",
    "check",
    "compare",
    "ensemble",
    "evaluate",
    "export",
    "load",
    "resume",
    "resume_seeds",
    "service",
    "train",
    "train_seeds",
    "tune",
    "write_report",
    "write_video",
]  # fmt: skip

# Names are imported lazily, so that `--help` and worker processes never import JAX.
_MODULE_BY_NAME = {
    "DQN": "agents.dqn",
    "FQI": "agents.fqi",
    "DDPG": "agents.td3",
    "TD3": "agents.td3",
    "A2C": "agents.ppo",
    "PPO": "agents.ppo",
    "SAC": "agents.sac",
    "export": "deploy.export",
    "service": "deploy.service",
    "Checkup": "envs.checker",
    "check": "envs.checker",
    "MDP": "planning.mdp",
    "Solution": "planning.solution",
    "Policy": "policy",
    "ensemble": "policy",
    "load": "policy",
    "write_report": "report.page",
    "write_video": "report.video",
    "Comparison": "evaluation.comparison",
    "compare": "evaluation.comparison",
    "Score": "evaluation.score",
    "evaluate": "evaluation.evaluator",
    "Progress": "training.results",
    "Run": "training.results",
    "Seeds": "training.seed_results",
    "resume_seeds": "training.multi_seed",
    "train_seeds": "training.multi_seed",
    "resume": "training.api",
    "train": "training.api",
    "Tuned": "tuning.study",
    "tune": "tuning.study",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in ("bandits", "compiled", "games", "tables"):
            return importlib.import_module(f"rollick.{name}")
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'rollick' has no attribute {name!r}")
        # Importing JAX creates no garbage, but triggers enough GC passes to slow it by a fifth.
        was_gc_enabled = gc.isenabled()
        gc.disable()
        try:
            module = importlib.import_module(f"rollick.{_MODULE_BY_NAME[name]}")
            globals()[name] = getattr(module, name)
        finally:
            if not gc.get_freeze_count():  # move objects to the oldest generation without a scan
                gc.freeze()
                gc.unfreeze()
            if was_gc_enabled:
                gc.enable()
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
