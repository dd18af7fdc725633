"""Records an episode as a video."""

import contextlib
import io
import os
import sys
from fractions import Fraction
from typing import Any

import gymnasium as gym
import numpy as np

from rollick.envs.source import EnvSource, open_single_env
from rollick.envs.user_code import wrap_user_exception
from rollick.errors import Error, require_extra
from rollick.evaluation.evaluator import evaluate
from rollick.files import validate_output, validate_output_suffix, write_atomically
from rollick.policy import Policy, resolve_policy

with require_extra("report"):
    import av

CODEC_BY_SUFFIX = {
    ".mp4": ("libx264", {"preset": "veryfast"}),
    ".webm": ("libvpx", {"deadline": "realtime", "cpu-used": "8", "crf": "20"}),
}


def write_video(
    policy: Policy | str | os.PathLike[str],
    env: EnvSource,
    path: str | os.PathLike[str],
    seed: int = 0,
    *,
    max_steps: int | None = None,
    replace: bool = False,
) -> None:
    """Record the episode of `evaluate(policy, env, 1, seed)`. It needs the extra `report`.

    Args:
        policy: A policy, or the path of one.
        env: An environment that lists `rgb_array` among its render modes.
        path: The video to write, ending in .mp4 or .webm.
        seed: Determines the episode.
        max_steps: The step count at which to truncate the episode.
        replace: Whether to replace an existing file.

    Raises:
        Error: If the environment does not render, or the file cannot be written.
    """
    path = validate_output_suffix(path, *CODEC_BY_SUFFIX)
    validate_output(path, replace=replace, inputs=[policy])
    write_atomically(
        path, record_episode(resolve_policy(policy), env, path.suffix.lower(), seed, max_steps)
    )


def record_episode(
    policy: Policy, env: EnvSource, suffix: str, seed: int, max_steps: int | None
) -> bytes:
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame prints errors, and continues
    with open_single_env(env, "A video", bool(policy.data.obs_codec.images)) as instance:
        if "rgb_array" not in instance.metadata.get("render_modes", ()):
            raise Error(
                "The environment does not render. List 'rgb_array' in metadata['render_modes'], "
                "and return an image from render()."
            )
        output, original_mode = io.BytesIO(), instance.unwrapped.render_mode
        _set_render_mode(instance, "rgb_array")
        try:
            with contextlib.closing(VideoEncoder(instance, output, suffix)) as encoder:
                evaluate(policy, encoder, 1, seed, max_steps=max_steps)
        except Error as error:
            if isinstance(error.__cause__, Error):  # from render(), not from the step around it
                raise error.__cause__ from None
            raise
        finally:
            _set_render_mode(instance, original_mode)
    return output.getvalue()


def _set_render_mode(env: gym.Env, mode: str | None) -> None:
    try:
        if env.unwrapped.render_mode != mode:
            env.unwrapped.render_mode = mode
    except AttributeError:
        raise Error("Create the environment with render_mode='rgb_array'.") from None


class VideoEncoder(gym.Wrapper):
    """Encodes each frame at once, so that memory does not grow with the episode."""

    def __init__(self, env: gym.Env, output: io.BytesIO, suffix: str):
        super().__init__(env)
        self.container = av.open(output, "w", suffix[1:])
        self.codec, self.options = CODEC_BY_SUFFIX[suffix]
        self.stream: Any = None

    def reset(self, **arguments: Any) -> Any:
        self.has_stepped = False  # a reset that no step follows is not part of the video
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        if not self.has_stepped:
            self._encode_frame()
        result, self.has_stepped = self.env.step(action), True
        self._encode_frame()
        return result

    def close(self) -> None:
        if self.stream:
            self.container.mux(self.stream.encode())
        self.container.close()

    def _encode_frame(self) -> None:
        try:
            image = np.asarray(self.env.render())
        except Exception as error:
            raise wrap_user_exception("The environment's render()", error) from error
        if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8:
            raise Error(
                f"render() must give uint8 of shape (height, width, 3), not {image.dtype} of "
                f"shape {image.shape}."
            )
        if not self.stream:
            rate = Fraction(self.metadata.get("render_fps") or 30).limit_denominator(1001)
            self.stream = self.container.add_stream(self.codec, rate, self.options)
            self.stream.height, self.stream.width = (size + size % 2 for size in image.shape[:2])
            self.stream.pix_fmt = "yuv420p"
        self.container.mux(self.stream.encode(av.VideoFrame.from_ndarray(image.copy(), "rgb24")))
