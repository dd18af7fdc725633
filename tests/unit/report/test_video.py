"""Videos of evaluation episodes."""

import json
from typing import ClassVar

import av
import numpy as np
import pytest
from support.envs import CounterEnv
from support.helpers import run_command

import rollick

FRAME_RATE = 12.5
BRIGHTNESS_PER_STEP = 30


class BrightnessEnv(CounterEnv):
    """Renders its step index as brightness, in frames of odd height and width."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": FRAME_RATE}

    def render(self):
        return np.full((33, 51, 3), BRIGHTNESS_PER_STEP * self.t, np.uint8)


class FailingRenderEnv(BrightnessEnv):
    def render(self):
        return 1 / 0


@pytest.fixture(scope="module")
def policy():
    return rollick.train(BrightnessEnv, steps=1).policy


@pytest.fixture(params=["episode.mp4", "episode.WEBM"])
def video_path(request):
    return request.param


def read_frames(video_path):
    with av.open(video_path) as container:
        return list(container.decode(video=0))


def test_video_contains_first_evaluation_episode(policy, video_path):
    rollick.write_video(policy, BrightnessEnv, video_path, seed=4)
    frames = read_frames(video_path)
    step_indices = np.arange(rollick.evaluate(policy, BrightnessEnv, seed=4).lengths[0] + 1)
    brightness = [frame.to_ndarray(format="rgb24").mean() for frame in frames]
    assert brightness == pytest.approx(BRIGHTNESS_PER_STEP * step_indices, abs=4)
    assert [frame.time for frame in frames] == pytest.approx(step_indices / FRAME_RATE)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (CounterEnv, "does not render"),
        (FailingRenderEnv, r"^The environment's render\(\) raised ZeroDivisionError"),
    ],
)
def test_write_video_raises_error_if_env_cannot_render(policy, video_path, env, message):
    with pytest.raises(rollick.Error, match=message):
        rollick.write_video(policy, env, video_path)


def test_eval_video_option_records_initial_frame_and_each_step(cartpole_run):
    cartpole_run.policy.save("policy")
    process = run_command("eval", "policy", "--video", "episode.mp4", "--max-steps", 30, "--json")
    assert len(read_frames(json.loads(process.stdout)["video"])) == 31
