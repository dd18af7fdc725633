"""The hyperparameter search, with scores that are a known function of the settings."""

import pytest

import rollick
from rollick.tuning import study
from rollick.tuning.trial import TrialResult


@pytest.mark.parametrize("slope", [0, 1])
def test_tuned_settings_are_used_only_if_better_on_held_out_seeds(monkeypatch, slope):
    """With `slope` 0 the scores are only noise. With 1 they increase with `learning_rate`."""
    trial_seeds = []

    def run_synthetic_trial(env, agent, seed, limits, floors=()):
        trial_seeds.append(seed)
        noise = hash((seed, agent.learning_rate)) % 100 / 1000
        return TrialResult(noise + slope * 1000 * agent.learning_rate, [noise] * 3)

    monkeypatch.setattr(study, "run_trial", run_synthetic_trial)
    base_agent, options = rollick.PPO(gamma=0.5), {"seconds": 600, "steps": 1000, "out": "study"}
    rollick.tune("CartPole-v1", base_agent, trials=10, **options)
    with open("study/study.jsonl", "a") as file:
        file.write('{"op_code": 4, "wor')  # the partial line that a killed process leaves
    result = rollick.tune("CartPole-v1", base_agent, trials=20, **options)

    assert result.trials["complete"] == 20
    assert (len(trial_seeds), len(set(trial_seeds))) == (40, 30)
    assert result.is_better == bool(slope)
    assert result.agent.gamma == 0.5
    if slope:
        assert result.agent.learning_rate > 0.005
    else:
        assert result.agent == base_agent
    with pytest.raises(rollick.Error, match="its agent is 'ppo'"):
        rollick.tune("CartPole-v1", rollick.DQN(), **options)
