"""Training, resuming and evaluating on Atari games."""

import json

import numpy as np
import pytest
from support.helpers import are_weights_equal, run_command

import rollick
from rollick.envs.factory import open_env


def test_atari_trains_on_clipped_rewards_and_evaluates_unclipped_games():
    recorded_rollouts = []

    class RecordingA2C(rollick.A2C):
        def learn(self, model, state, rollouts):
            recorded_rollouts.extend(rollouts)
            return state, {}

    run = rollick.train("ALE/SpaceInvaders-v5", RecordingA2C(), steps=1500, envs=2)
    assert (recorded_rollouts[1].obs.shape[2], recorded_rollouts[1].obs.dtype) == (
        4 * 84 * 84,
        np.uint8,
    )
    assert max(rollout.reward.max() for rollout in recorded_rollouts) == 1
    # Invaders are worth 5 points or more, and three lives last hundreds of steps.
    assert all(score % 5 == 0 for score in run.score.returns) and min(run.score.lengths) > 250
    assert run.history[-1]["train_return"] > 20 and not run.score.capped


def test_atari_id_uses_native_vector_env():
    with open_env("ALE/Pong-v5", 2, None, None) as handle:
        assert type(handle.pool.env).__name__ == "AtariVectorEnv"


@pytest.mark.extra
def test_atari_run_resumes_exactly_and_evaluates_from_command_line():
    env_id, agent = "ALE/Boxing-v5", rollick.A2C(rollout_steps=16)

    def create_interrupt_callback(steps):
        def interrupt_training(progress):
            if progress.steps == steps:
                raise KeyboardInterrupt

        return interrupt_training

    def run_until_interrupt(train_function, *arguments, steps, **options):
        with pytest.raises(KeyboardInterrupt) as exception_info:
            train_function(*arguments, on_progress=create_interrupt_callback(steps), **options)
        return exception_info.value.run.last

    run_until_interrupt(rollick.train, env_id, agent, steps=48, envs=2, out="run")
    uninterrupted_policy = run_until_interrupt(rollick.train, env_id, agent, steps=96, envs=2)
    assert are_weights_equal(
        run_until_interrupt(rollick.resume, "run", steps=96), uninterrupted_policy
    )
    process = run_command(
        "eval", "run", "--episodes", 1, "--max-steps", 9, "--video", "a.mp4", "--json"
    )
    assert json.loads(process.stdout)["lengths"] == [9]
