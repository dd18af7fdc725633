"""Fitted Q-iteration on a fixed dataset (Ernst et al., JMLR 6; Riedmiller, 2005).

One iteration is one block of DQN's gradient steps, with fixed target networks.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from rollick.agents import dqn
from rollick.agents.base import Collection, Metrics, State
from rollick.agents.common.exploration import OFF_POLICY_COLLECTION, UNIFORM_ACTION_NOISE_SCALE
from rollick.agents.common.td_learning import UPDATES_PER_BLOCK, UpdateInputs
from rollick.agents.off_policy import OffPolicyAgent
from rollick.networks.model import Model, Weights
from rollick.replay.buffer import NStepTransition
from rollick.settings import choice, setting
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array

DEFAULT_DATASET_SIZE = 50_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class FQI(OffPolicyAgent):
    """Fitted Q-iteration, on an offline dataset or on one that it collects with random actions."""

    uses_exploration_bonus = False
    coefficient_settings = ("caution",)

    n_steps: int | None = setting(1, 1, 100, whole=True)  # the length of TD targets
    double: bool = choice(True, False)  # double Q-learning
    dueling: bool = choice(True, False)  # separate networks for state values and advantages
    iterations: int = setting(400, 1, 10**7, whole=True)
    caution: float = setting(0.0, 0, 100)  # the weight of the conservative Q-learning penalty

    @property
    def collection(self) -> Collection:
        return OFF_POLICY_COLLECTION._replace(
            allows_overlap=False,
            draw_noise_scale=lambda *_: UNIFORM_ACTION_NOISE_SCALE,
            dataset_size=DEFAULT_DATASET_SIZE,
        )

    def model(self, tasks: tuple[TaskSpec, ...]) -> Model:
        return dqn.create_model(self, tasks, self.dueling)

    def init_learner(self, model: Model, weights: Weights) -> dqn.QLearningState:
        return dqn.QLearningState.from_weights(weights)

    def get_update_schedule(self, model: Model, state: State) -> None:
        return None

    def compute_block_learning_rate(self, initial_rate: Array, update_count: Array) -> Array:
        """Decay linearly to 0, so that the final fit has little gradient noise."""
        total_updates = float(UPDATES_PER_BLOCK * self.iterations)
        return (initial_rate * (1 - update_count / total_updates)).astype(np.float32)

    def fit_dataset(self, model: Model, state: State) -> Iterator[tuple[State, Metrics]]:
        if not state.step_count:
            return
        # An interrupted run saves the state from before the fit, so that state must not change.
        state = state._replace(replay=tuple(buffer.copy_priorities() for buffer in state.replay))
        random_source = state.create_random_source()
        for iteration in range(self.iterations):
            state, metrics = self.run_update_block(model, state, random_source, iteration)
            replay = tuple(buffer.apply_pending_priorities() for buffer in state.replay)
            state = state._replace(replay=replay)
            yield state, metrics

    def update(self, model: Model, weights: Weights, learner: Any, data: UpdateInputs) -> Any:
        caution = data.coefficients["caution"]
        return dqn.run_updates(
            self,
            model,
            weights,
            learner,
            data,
            is_double=self.double,
            tau=None,
            compute_penalty=lambda *arguments: caution * compute_conservative_penalty(*arguments),
        )


def compute_conservative_penalty(task: TaskSpec, steps: NStepTransition, q_values: Array) -> Array:
    """Return the mean of `max_a Q(obs, a) - Q(obs, action)`, over the legal actions `a`.

    No TD error corrects an overestimate for an action that the dataset lacks. This is the penalty
    of conservative Q-learning (Kumar et al., arXiv 2006.04779), with max in place of logsumexp.

    Args:
        task: Supplies the action dimensions.
        steps: Supplies `action` and `mask`.
        q_values: The values at `obs`, as [row, dimension, action].
    """
    return dqn.compute_action_gaps(task, steps, q_values).mean()
