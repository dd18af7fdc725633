"""Model selection: fit every acquisition policy, and select one by the training rows alone."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from rollick.agents.ppo import PPO
from rollick.problems.triage.acquisition import (
    AcquisitionPolicy,
    AgentAcquisition,
    FixedAcquisition,
    GreedyAcquisition,
    TreeAcquisition,
)
from rollick.problems.triage.environment import InterviewEnv
from rollick.problems.triage.interviewer import Interviewer, calibrate_probabilities
from rollick.problems.triage.mixture import NaiveBayesMixture
from rollick.problems.triage.questions import QuestionSet
from rollick.problems.triage.tree import DecisionTree
from rollick.tables.labeled import LabeledData, compute_stratified_ranks
from rollick.training import api
from rollick.training.results import Progress

AGENT = PPO(
    gamma=1, memory=True, sequence_steps=8, rollout_steps=2048, epochs=2, learning_rate=0.005,
    entropy=0.02, barrier=0.003,
)  # fmt: skip
FOLD_COUNT = 5
SYNTHETIC_ROWS = 8000
# Cross-validation skips the remaining folds once it has scored enough rows: fewer for large models.
MAX_VALIDATION_ROWS = 5000
MIN_VALIDATION_ROWS = 1000


class TrainingBudget(NamedTuple):
    """The arguments of `rollick.train` for the agent."""

    steps: int
    seconds: float
    seed: int
    out: str | os.PathLike[str] | None
    on_progress: Callable[[Progress], object] | None


class ModelSelection(NamedTuple):
    """The selected interviewer, and its baselines."""

    interviewer: Interviewer
    policy_by_method: dict[str, AcquisitionPolicy]  # the best of each method
    mixture: NaiveBayesMixture


class _ValidationFold(NamedTuple):
    mixture: NaiveBayesMixture  # fitted without these rows
    values: np.ndarray
    labels: np.ndarray
    probabilities: list[np.ndarray]  # [row, class], of each baseline

    def predict_probabilities(self, policy: AcquisitionPolicy) -> np.ndarray:
        """Classify by this fold's mixture, given the questions that `policy` asks."""
        is_asked = policy.run_interviews(self.values).turns > 0
        return self.mixture.predict_probabilities(self.values, is_asked)


def select_interviewer(
    data: LabeledData, questions: QuestionSet, budget: TrainingBudget
) -> ModelSelection:
    """Fit the baselines and the agent to `data`, and select the best.

    The baselines are cross-validated. The agent is not, which would take five times as long. Its
    score is that of the best mixture-based baseline, plus its advantage on synthetic rows.

    Args:
        data: The training rows.
        questions: The prices and the budget of an interview.
        budget: The limits and the seed of the agent's training.
    """
    rng = np.random.default_rng([budget.seed, 1])
    folds = _cross_validate_baselines(data, questions, rng)
    labels = np.concatenate([fold.labels for fold in folds])
    probabilities = np.concatenate([fold.probabilities for fold in folds], 1)
    sharpnesses, log_losses = np.array([_fit_sharpness(rows, labels) for rows in probabilities]).T
    scores = (probabilities.argmax(2) == labels).mean(1) - log_losses / 10  # breaks near ties
    ranking = scores.argsort()  # worst first

    mixture, baselines = fit_baselines(data, questions, rng)
    policy_by_method = {baselines[index].method: baselines[index] for index in ranking}
    best_index = ranking[-1]
    interviewer = Interviewer(baselines[best_index], data.label, float(sharpnesses[best_index]))
    env = InterviewEnv(questions, mixture)
    if env.action_masks().any():
        run = api.train(env, AGENT, **budget._asdict())
        agent = AgentAcquisition(questions, mixture, run.last)
        policy_by_method[agent.method] = agent
        reference_index = next(
            index for index in ranking[::-1] if not isinstance(baselines[index], TreeAcquisition)
        )
        answers = mixture.sample_answers(mixture.scale_row_count(SYNTHETIC_ROWS), rng)
        advantage = _estimate_advantage(
            agent, baselines[reference_index], mixture.discretizer.decode_answers(answers)
        )
        if scores[reference_index] + advantage >= scores.max():
            held_out = np.concatenate([fold.predict_probabilities(agent) for fold in folds])
            sharpness, _ = _fit_sharpness(held_out, labels)
            interviewer = Interviewer(agent, data.label, float(sharpness))
    return ModelSelection(interviewer, policy_by_method, mixture)


def fit_baselines(
    data: LabeledData, questions: QuestionSet, rng: np.random.Generator
) -> tuple[NaiveBayesMixture, list[AcquisitionPolicy]]:
    """Fit the mixture, and the greedy, fixed and tree policies, in that order.

    If prices differ, the three are fitted twice: ignoring prices, and per unit of price.
    """
    mixture = NaiveBayesMixture.from_data(data, rng)
    baselines: list[AcquisitionPolicy] = []
    for exponent in (0.0, 1.0) if np.ptp(questions.prices) else (0.0,):
        baselines += [
            GreedyAcquisition(questions, mixture, exponent),
            FixedAcquisition.from_forward_selection(questions, mixture, exponent, rng),
            TreeAcquisition(questions, DecisionTree.from_data(data, questions, exponent, rng)),
        ]
    return mixture, baselines


def _cross_validate_baselines(
    data: LabeledData, questions: QuestionSet, rng: np.random.Generator
) -> list[_ValidationFold]:
    fold_indices = (compute_stratified_ranks(data.labels, rng) * FOLD_COUNT).astype(int)
    folds: list[_ValidationFold] = []
    for fold_index in np.unique(fold_indices):
        is_held_out = fold_indices == fold_index
        mixture, baselines = fit_baselines(data.select_rows(~is_held_out), questions, rng)
        row_limit = max(mixture.scale_row_count(MAX_VALIDATION_ROWS), MIN_VALIDATION_ROWS)
        held_out = data.select_rows(rng.permutation(np.flatnonzero(is_held_out))[:row_limit])
        probabilities = [
            policy.run_interviews(held_out.values).probabilities for policy in baselines
        ]
        folds.append(
            _ValidationFold(mixture, held_out.values, held_out.labels.astype(int), probabilities)
        )
        if sum(len(fold.values) for fold in folds) >= row_limit:
            break
    return folds


def _estimate_advantage(
    policy: AcquisitionPolicy, reference: AcquisitionPolicy, values: np.ndarray
) -> float:
    """Return the difference in expected accuracy, under the mixture that both share."""
    accuracy = policy.run_interviews(values).probabilities.max(1)
    reference_accuracy = reference.run_interviews(values).probabilities.max(1)
    return float((accuracy - reference_accuracy).mean())


def _fit_sharpness(probabilities: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the inverse temperature that minimizes the regularized log loss, and that loss."""

    def compute_loss(sharpness: float) -> float:
        calibrated = calibrate_probabilities(probabilities, sharpness)
        log_loss = -np.log(calibrated[np.arange(len(labels)), labels] + 1e-6).mean()
        return float(log_loss + (sharpness - 1) ** 2 / len(labels))

    result = minimize_scalar(compute_loss, bounds=(0.05, 6), method="bounded")
    return result.x, result.fun
