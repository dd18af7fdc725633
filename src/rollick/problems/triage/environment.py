"""Interviews of rows sampled from the mixture model, so the agent cannot memorize the table."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.envs.batched import BatchedEnv
from rollick.problems.triage.acquisition import NO_QUESTION, build_observations, compute_action_mask
from rollick.problems.triage.mixture import NaiveBayesMixture
from rollick.problems.triage.questions import QuestionSet

ENV_COUNT = 64
INFORMATION_REWARD_WEIGHT = 0.5  # per nat, relative to the accuracy gain


def create_spaces(
    questions: QuestionSet, mixture: NaiveBayesMixture
) -> tuple[spaces.Dict, spaces.Discrete]:
    """Return the observation and action spaces of one interview."""
    question_count = len(questions.columns)
    view = spaces.Box(0, 2, (question_count + len(mixture.class_offsets) + 1,))
    answer = spaces.Discrete(mixture.answer_count + 1)
    return spaces.Dict(answer=answer, view=view), spaces.Discrete(question_count)


class InterviewEnv(BatchedEnv):
    """Parallel interviews, in which an action asks one of `questions`.

    The reward is the question's expected gain under `mixture`, not the realized gain of its
    answer. The return has the same mean, and a much lower variance.
    """

    def __init__(self, questions: QuestionSet, mixture: NaiveBayesMixture):
        super().__init__(*create_spaces(questions, mixture), ENV_COUNT)
        self._questions = questions
        self._mixture = mixture
        self._answers = np.zeros((ENV_COUNT, len(questions.columns)), int)
        self._is_asked = np.zeros(self._answers.shape, bool)
        self._last_question = np.full(ENV_COUNT, NO_QUESTION)
        self._posterior = np.tile(mixture.prior, (ENV_COUNT, 1))
        self._gain = mixture.compute_expected_gain(self._posterior)
        self._initial_gain = [field[0].copy() for field in self._gain]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        """Sample a new row for every interview."""
        super().reset(seed=seed)
        self._reset_interviews(np.ones(ENV_COUNT, bool))
        return self._build_observations(), {}

    def action_masks(self) -> np.ndarray:
        """Return the questions that can be asked, [env, question]."""
        return compute_action_mask(self._questions, self._is_asked, self._gain)

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, dict]:
        """Ask the questions `actions`, [env], and reset the interviews that have none left."""
        selected = np.arange(ENV_COUNT), actions
        information_reward = INFORMATION_REWARD_WEIGHT * self._gain.information[selected]
        reward = self._gain.accuracy[selected] + information_reward
        self._is_asked[selected] = True
        self._last_question = actions.copy()
        self._posterior *= self._mixture.answer_probabilities.T[self._answers[selected]] + 1e-12
        self._posterior = (self._posterior / self._posterior.sum(1, keepdims=True)).clip(1e-15)
        self._gain = self._mixture.compute_expected_gain(self._posterior)
        terminated = self.action_masks().sum(1) == 0
        self._reset_interviews(terminated)
        obs = self._build_observations()
        # Episodes never truncate, so final observations are not bootstrapped from.
        placeholder_obs = [{name: batch[0] for name, batch in obs.items()}] * ENV_COUNT
        return obs, reward, terminated, np.zeros(ENV_COUNT, bool), {"final_obs": placeholder_obs}

    def _reset_interviews(self, mask: np.ndarray) -> None:
        self._answers[mask] = self._mixture.sample_answers(mask.sum(), self.np_random)
        self._is_asked[mask] = False
        self._last_question[mask] = NO_QUESTION
        self._posterior[mask] = self._mixture.prior
        for field, initial_value in zip(self._gain, self._initial_gain, strict=True):
            field[mask] = initial_value

    def _build_observations(self) -> dict[str, np.ndarray]:
        return build_observations(
            self._questions,
            answers=self._answers,
            is_asked=self._is_asked,
            last_question=self._last_question,
            class_probabilities=self._mixture.sum_by_class(self._posterior),
            gain=self._gain,
        )
