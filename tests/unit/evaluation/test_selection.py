"""A run returns its best policy, despite noisy evaluations and later regressions."""

import contextlib

import numpy as np
import pytest
from support.envs import CounterEnv
from support.helpers import are_weights_equal
from support.training import create_interrupt_callback

import rollick


class CollapsingPPO(rollick.PPO):
    """Negates the rewards after four iterations, and so converges to the worst action."""

    def learn(self, model, state, rollouts):
        if state.iteration_count > 3:
            rollouts = (rollouts[0]._replace(reward=-rollouts[0].reward),)
        return super().learn(model, state, rollouts)


class BrieflyOptimalPPO(rollick.PPO):
    """Is optimal only after iteration 3, at which no periodic evaluation is scheduled."""

    def learn(self, model, state, rollouts):
        state, metrics = super().learn(model, state, rollouts)
        actor = state.weights.actor
        optimal_action_logit = 30 if state.iteration_count == 3 else -30
        head = actor.heads[0]._replace(bias=np.float32([0, optimal_action_logit]))
        weights = state.weights._replace(actor=actor._replace(heads=(head,)))
        return state._replace(weights=weights), metrics


def test_selection_ignores_single_outlier_evaluation():
    instances, scores = [], []

    class OutlierEvaluationEnv(CounterEnv):
        """The evaluation instances add 100 to each reward in the ninth evaluation."""

        def __init__(self):
            super().__init__()
            instances.append(self)
            self.is_evaluation_env = len(instances) > 18

        def step(self, action):
            obs, reward, *other_fields = super().step(action)
            has_bonus = self.is_evaluation_env and len(scores) == 8
            return obs, reward + 100 * has_bonus, *other_fields

    def record_new_score(progress):
        if progress.score is not None and not any(progress.score is score for score in scores):
            scores.append(progress.score)

    run = rollick.train(
        OutlierEvaluationEnv,
        CollapsingPPO(),
        steps=40_000,
        processes=1,
        on_progress=record_new_score,
    )
    assert max(row["eval_return"] for row in run.history) > 400
    assert run.last.act([500, 1]) == 0
    assert run.policy.act([500, 1]) == 1
    assert run.score.mean == pytest.approx(10, abs=1)


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_resume_keeps_previous_best_policy(is_interrupted):
    agent = BrieflyOptimalPPO()
    interrupt = create_interrupt_callback(lambda progress: is_interrupted and progress.steps > 7000)
    initial_run = rollick.train(CounterEnv, agent, steps=3100, out="run")
    with contextlib.suppress(KeyboardInterrupt):
        rollick.resume("run", CounterEnv, agent=agent, steps=9000, on_progress=interrupt)
    assert initial_run.policy.act([500, 1]) == 1
    assert are_weights_equal(rollick.load("run"), initial_run.policy)
