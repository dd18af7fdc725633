"""`check`: runs a random policy in an environment, and reports what would prevent learning."""

import collections
import contextlib
import dataclasses
import re
import time
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env

from rollick.envs.inspection import read_env_spec
from rollick.envs.normalization import disable_running_normalization
from rollick.envs.pools.serial import SerialEnvPool
from rollick.envs.probe import find_instance_dependence
from rollick.envs.protocol import AnyEnv
from rollick.envs.source import EnvSource, open_single_env
from rollick.envs.spec import DEFAULT_MAX_EPISODE_STEPS, MAX_REWARD, EnvSpec
from rollick.envs.user_code import (
    USER_EXCEPTIONS,
    EnvTimeout,
    format_user_frames,
    raise_on_timeout,
    wrap_user_exception,
)
from rollick.errors import Error, validate_number
from rollick.spaces.layout import get_space_leaves

DEFAULT_STEPS = 2 * DEFAULT_MAX_EPISODE_STEPS
DEFAULT_SECONDS = 10.0
MIN_CREATION_SECONDS = 20  # which includes importing the environment's modules
MIN_GRACE_SECONDS = 5  # beyond `seconds`, before a call counts as hung
REPEATED_STEPS = 200  # run twice, to test that seeds and actions determine the result
REPEATED_TIME_FRACTION = 0.25
MIN_TIME_LIMIT = 10  # shorter episodes of a fixed length are usually part of the task
MAX_BOUND_RATIO = 1e6  # of a bound to the largest observed magnitude, or to 1 for actions
BOUND_TOLERANCE = 1e-6  # for rounding errors
# rollick normalizes observations and actions itself, and checks wrapped environments on purpose.
_IGNORED_WARNINGS = "probably too (low|high)|symmetric and normalized|different from the unwrapped"


class Finding(NamedTuple):
    """A problem that `check` found."""

    kind: str
    text: str


@dataclasses.dataclass(frozen=True)
class Checkup:
    """The result of `check`. The environment passed if there are no `findings`.

    Attributes:
        findings: The first problem of each kind.
        remarks: Warnings of Gymnasium's checker, and notes on what could not be decided.
        steps: The number of steps that the random policy took.
        steps_per_second: The speed of the environment's `step`, or None if no step completed.
        random_returns: The returns of the episodes that ended.
    """

    findings: tuple[Finding, ...]
    remarks: tuple[str, ...]
    steps: int
    steps_per_second: float | None
    random_returns: tuple[float, ...]

    @property
    def random_score(self) -> float | None:
        """The mean return of the random policy, or None if no episode ended."""
        return float(np.mean(self.random_returns)) if self.random_returns else None

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that `rollick check --json` prints."""
        return {
            "findings": [finding._asdict() for finding in self.findings],
            "remarks": self.remarks,
            "steps": self.steps,
            "steps_per_second": self.steps_per_second,
            "episodes": len(self.random_returns),
            "random_score": self.random_score,
        }

    def __str__(self) -> str:
        lines = [f"Problem ({kind}): {text}" for kind, text in self.findings]
        lines = lines or ["No problems found."]
        lines += [f"Remark: {text}" for text in self.remarks]
        if self.steps_per_second:
            lines.append(
                f"Speed: {self.steps_per_second:,.0f} steps a second, over {self.steps:,}."
            )
        if returns := self.random_returns:
            lines.append(
                f"A random policy scores {np.mean(returns):.5g} ± {np.std(returns):.3g} over "
                f"{len(returns):,} episodes."
            )
        return "\n".join(lines)


def check(
    env: EnvSource, *, steps: int = DEFAULT_STEPS, seconds: float = DEFAULT_SECONDS, seed: int = 0
) -> Checkup:
    """Run a random policy in `env`, and report what would prevent learning.

    Args:
        env: Any environment that `train` accepts, except a vector environment.
        steps: The maximum number of steps.
        seconds: The maximum duration of those steps. A call that overruns it by as long again,
            and by at least 5 seconds, is reported as hung.
        seed: Seeds the episodes and the actions.

    Returns:
        The problems found, the speed of the environment and the returns of the random policy.

    Raises:
        Error: If an argument is invalid, or the environment cannot be created.
    """
    validate_number("steps", steps, 1, integer=True)
    validate_number("seconds", seconds, 0)
    validate_number("seed", seed, 0, integer=True)
    timeout = seconds + max(seconds, MIN_GRACE_SECONDS)
    stack = contextlib.ExitStack()
    try:
        with _limit_duration("Creating the environment", max(timeout, MIN_CREATION_SECONDS)):
            instance = stack.enter_context(open_single_env(env, "check"))
            wrapper = CheckWrapper(instance, read_env_spec(instance, env))
        rollout = RandomRollout(wrapper, seed)
        remarks = rollout.remarks
        try:
            with _limit_duration("The environment's reset() or step()", timeout):
                rollout.run_steps(steps, seconds)
            rollout.analyze_episodes()
        except CheckTimeoutError as error:
            wrapper.add_finding("timeout", str(error))
        except Error as error:
            wrapper.add_finding("error", str(error))
        if "timeout" not in wrapper.findings:
            try:
                with _limit_duration("Gymnasium's checker", timeout):
                    remarks += _run_gymnasium_checker(instance)
                with _limit_duration("The test of several instances", timeout):
                    remarks += _probe_instances(env, wrapper.env_spec)
            except CheckTimeoutError as error:
                remarks.append(str(error))
    finally:
        with _limit_duration("The environment's close()", timeout):
            stack.close()
    return Checkup(
        findings=tuple(wrapper.findings.values()),
        remarks=tuple(remarks),
        steps=wrapper.step_count,
        steps_per_second=wrapper.step_count / wrapper.step_seconds
        if wrapper.step_seconds
        else None,
        random_returns=tuple(value for value in rollout.returns if np.isfinite(value)),
    )


class CheckTimeoutError(Error):
    """A part of the check exceeded its time limit."""


@contextlib.contextmanager
def _limit_duration(operation: str, timeout: float) -> Iterator[None]:
    try:
        with raise_on_timeout(timeout):
            yield
    except EnvTimeout as error:
        raise CheckTimeoutError(
            f"{operation} had not returned after {timeout:g} s. If it is only slow, raise seconds."
            f"{format_user_frames(error)}"
        ) from None


class CheckWrapper(gym.Wrapper):
    """Inspects observations before they are encoded, times steps, and collects the findings."""

    def __init__(self, env: gym.Env, env_spec: EnvSpec):
        super().__init__(env)
        self.env_spec = env_spec
        self.findings: dict[str, Finding] = {}  # by kind
        self.step_count, self.step_seconds = 0, 0.0
        self.leaves = get_space_leaves(env_spec.obs_codec.space, "observation")
        self.bounds = [np.array(leaf.get_bounds(), np.float64) for leaf in self.leaves]
        self.max_magnitudes = [np.zeros(leaf.size) for leaf in self.leaves]
        margins = np.array([[-BOUND_TOLERANCE], [BOUND_TOLERANCE]])
        self._tolerant_bounds = [bounds + margins * (1 + abs(bounds)) for bounds in self.bounds]
        self._latest_result: Any = None
        self._returned_values: list[tuple[str, Any, np.ndarray]] = []  # name, object, and its copy

    def reset(self, **arguments: Any) -> Any:
        self._latest_result = self.env.reset(**arguments)
        return self._latest_result

    def step(self, action: Any) -> Any:
        start_time = time.perf_counter()
        self._latest_result = self.env.step(action)
        self.step_seconds += time.perf_counter() - start_time
        self.step_count += 1
        return self._latest_result

    def add_finding(self, kind: str, text: str) -> None:
        """Record a problem, unless one of this kind is recorded already."""
        self.findings.setdefault(kind, Finding(kind, text))

    def add_non_finite_finding(self, name: str, value: float, location: str) -> None:
        """Record that the observation element or reward `name` is NaN or too large."""
        text = f"{name} is {'NaN' if np.isnan(value) else value} {location}. Training stops there."
        self.add_finding("not finite", text)

    def inspect_observation(self, location: str) -> None:
        """Check the latest observation, once the pool has accepted its shape."""
        for name, value, original in self._returned_values:
            if not np.array_equal(value, original, equal_nan=True):
                text = f"{name} was changed in place after it had been returned. Return a copy."
                self.add_finding("aliased", text)
        self._returned_values = []
        for leaf_index, leaf in enumerate(self.leaves):
            value = leaf.extract_value(self._latest_result[0])
            self._returned_values.append((leaf.name, value, np.array(value)))
            self._inspect_leaf(leaf_index, np.ravel(value).astype(np.float64), location)

    def _inspect_leaf(self, leaf_index: int, values: np.ndarray, location: str) -> None:
        leaf, is_finite = self.leaves[leaf_index], np.isfinite(values)
        max_magnitudes = self.max_magnitudes[leaf_index]
        np.maximum(max_magnitudes, np.where(is_finite, abs(values), 0), out=max_magnitudes)
        if not is_finite.all():
            index = int(is_finite.argmin())
            self.add_non_finite_finding(leaf.get_element_name(index), values[index], location)
        low, high = self._tolerant_bounds[leaf_index]
        is_outside = (values < low) | (values > high)
        if np.dtype(leaf.space.dtype).kind != "f":
            is_outside |= values != values.round()
        is_outside &= is_finite
        if is_outside.any():
            index = int(is_outside.argmax())
            low, high = self.bounds[leaf_index][:, index]
            self.add_finding(
                "outside the space",
                f"{leaf.get_element_name(index)} is {values[index]:g} {location}, but its space "
                f"contains {leaf.space.dtype} from {low:g} to {high:g}.",
            )


class RandomRollout:
    """Runs a uniformly random policy, and reports problems to a `CheckWrapper`."""

    def __init__(self, wrapper: CheckWrapper, seed: int):
        self.wrapper, self.env_spec, self.seed = wrapper, wrapper.env_spec, seed
        self.pool = SerialEnvPool(lambda: wrapper, self.env_spec, {0: wrapper})
        self.returns: list[float] = []
        self.remarks: list[str] = []
        self._distinct_rewards: set[float] = set()  # at most two
        self._episode_lengths: set[int] = set()
        self._current_length = 0
        self._termination_counts = collections.Counter[int]()  # by episode length
        self._first_episode_obs: list[np.ndarray] = []  # by step
        self._is_clock = np.ones(self.env_spec.obs_codec.size, bool)  # depends only on the step

    def run_steps(self, max_steps: int, seconds: float) -> None:
        """Take the first steps twice, comparing the results, and continue to the first limit."""
        start_time = time.monotonic()
        first_deadline = start_time + REPEATED_TIME_FRACTION * seconds
        expected = list(self._iterate_steps(min(max_steps, REPEATED_STEPS), first_deadline))
        self.returns.clear()
        self._termination_counts.clear()
        self.wrapper.step_count, self.wrapper.step_seconds = 0, 0.0
        for index, actual in enumerate(self._iterate_steps(max_steps, start_time + seconds)):
            if index < len(expected) and not np.array_equal(actual, expected[index], True):
                self.wrapper.add_finding(
                    "unseeded",
                    f"The same seed and actions gave another result by step {index + 1}, so runs "
                    "will not repeat or resume exactly. Call super().reset(seed=seed), draw from "
                    "self.np_random, and keep no state from one episode to the next.",
                )

    def analyze_episodes(self) -> None:
        """Report the problems that only all steps together reveal."""
        self._check_constant_reward()
        max_length = max(self._current_length, *self._episode_lengths, 0)
        if self.env_spec.episode_limit is None and max_length >= DEFAULT_MAX_EPISODE_STEPS:
            self.wrapper.add_finding(
                "endless",
                f"An episode had not ended after {max_length - 1:,} steps, and no limit is "
                "declared. Wrap the environment in TimeLimit, so that training sees many resets.",
            )
        elif not self.returns:
            self.remarks.append(
                f"No episode ended within {self._current_length:,} steps. Raise steps or seconds."
            )
        self._check_time_limit()
        self._check_action_bounds()
        self._check_observation_bounds()

    def _iterate_steps(self, max_steps: int, deadline: float) -> Iterator[np.ndarray]:
        """Yield the observation, next observation and reward of each step, concatenated."""
        rng, wrapper = np.random.default_rng(self.seed), self.wrapper
        is_done, episode_return = True, 0.0
        for _ in range(max_steps):
            if is_done:
                obs = self.pool.reset_envs([0], [int(rng.integers(2**31))])
                episode_return, self._current_length = 0.0, 0
                wrapper.inspect_observation("on reset")
            actions = self.env_spec.draw_random_actions(rng, obs)
            if not self.env_spec.are_actions_legal(obs, actions):
                raise Error(
                    f"The action mask leaves no legal action at step {self._current_length}."
                )
            step = self.pool.step_envs([0], actions)
            location, reward = f"at step {wrapper.step_count:,}", float(step.reward[0])
            wrapper.inspect_observation(location)
            if not abs(reward) < MAX_REWARD:
                wrapper.add_non_finite_finding("The reward", reward, location)
            if len(self._distinct_rewards) < 2:
                self._distinct_rewards.add(reward)
            episode_return += reward
            self._current_length += 1
            self._update_clock_columns(step.next_obs.rows[0])
            self._termination_counts[self._current_length] += int(step.terminated[0])
            if is_done := step.terminated[0] or step.truncated[0]:
                self.returns.append(episode_return)
                self._episode_lengths.add(self._current_length)
            parts = (*obs, *step.next_obs, step.reward)
            yield np.concatenate([part.ravel() for part in parts if part is not None])
            obs = step.next_obs
            if time.monotonic() > deadline:
                return

    def _update_clock_columns(self, row: np.ndarray) -> None:
        """A clock has the same value at the same step of every episode, and is monotonic."""
        history, index = self._first_episode_obs, self._current_length - 1
        if not self._is_clock.any():
            return
        if index < len(history):
            self._is_clock &= row == history[index]
            return
        history.append(row)
        if index >= 2:
            self._is_clock &= (row > history[-2]) == (history[-2] > history[-3])
            self._is_clock &= row != history[-2]

    def _check_time_limit(self) -> None:
        """Terminations that pile up at the greatest episode length come from a step counter."""
        length = max(self._episode_lengths, default=0)
        count, episode_count = self._termination_counts[length], len(self.returns)
        shorter_counts = [self._termination_counts[length - offset] for offset in range(1, 6)]
        is_spike = count == episode_count or count >= 4 * max(1, sum(shorter_counts) / 5)
        if length < MIN_TIME_LIMIT or count < 2 or not is_spike:
            return
        text = (
            f"{count:,} of {episode_count:,} episodes reported terminated at step {length:,}, and "
            "none lasted longer, which is probably a time limit. Return truncated there, since "
            "terminated makes the agent learn that those states have no future reward."
        )
        if self._is_clock.any():
            self.remarks.append(
                f"{text} The observation seems to include the time, so terminated is correct if "
                "the horizon is part of the task."
            )
        else:
            self.wrapper.add_finding("time limit", text)

    def _check_constant_reward(self) -> None:
        if len(self._distinct_rewards) != 1:
            return
        (reward,) = self._distinct_rewards
        if reward != 0 and len(self._episode_lengths) > 1:  # the returns differ
            return
        # An episode that has not ended may still have a terminal reward.
        min_episode_count = 1 if reward == 0 else 2
        is_long = self._current_length >= DEFAULT_MAX_EPISODE_STEPS
        if len(self.returns) >= min_episode_count or is_long:
            self.wrapper.add_finding(
                "constant reward",
                f"The reward was {reward:g} at every step: the random policy found nothing "
                "better. Reward progress towards the goal.",
            )

    def _check_action_bounds(self) -> None:
        for leaf in get_space_leaves(self.env_spec.action_codec.space, "action"):
            low, high = np.array(leaf.get_bounds(), np.float64)
            # Halved because the range of a float64 Box can overflow.
            for index in np.flatnonzero(high / 2 - low / 2 >= MAX_BOUND_RATIO / 2)[:1]:
                self.wrapper.add_finding(
                    "absurd bounds",
                    f"{leaf.get_element_name(index)} ranges from {low[index]:g} to "
                    f"{high[index]:g}, which is too wide to explore. Declare the useful range.",
                )

    def _check_observation_bounds(self) -> None:
        wrapper = self.wrapper
        for leaf, bounds, observed in zip(
            wrapper.leaves, wrapper.bounds, wrapper.max_magnitudes, strict=True
        ):
            # Infinity, or the maximum of the dtype, conventionally means that there is no bound.
            dtype: Any = np.dtype(leaf.space.dtype)
            dtype_max = np.iinfo(dtype).max if dtype.kind in "iu" else np.finfo(np.float32).max
            declared = np.where(abs(bounds) < dtype_max, abs(bounds), 0).max(0)
            for index in np.flatnonzero(declared > MAX_BOUND_RATIO * np.maximum(observed, 1))[:1]:
                wrapper.add_finding(
                    "absurd bounds",
                    f"{leaf.get_element_name(index)} ranges from {bounds[0, index]:g} to "
                    f"{bounds[1, index]:g}, but its magnitude never exceeded "
                    f"{observed[index]:.3g}. Check its units, or use infinite bounds.",
                )


def _probe_instances(source: Any, spec: EnvSpec) -> list[str]:
    """Return a remark if training would use only one instance."""
    if isinstance(source, AnyEnv):
        return []
    with contextlib.ExitStack() as stack:

        def create_env() -> gym.Env:
            env = stack.enter_context(open_single_env(source, "check"))
            disable_running_normalization(env)
            return env

        dependence = find_instance_dependence(SerialEnvPool(create_env, spec))
    return [f"Training will use one instance, since {dependence.value}."] if dependence else []


def _run_gymnasium_checker(env: gym.Env) -> list[str]:
    """Return its relevant warnings and its failure, if any, as remarks."""
    failures = []
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        try:
            check_env(env, skip_render_check=True, skip_close_check=True)
        except (AssertionError, gym.error.Error) as error:
            failures.append(str(error))
        except USER_EXCEPTIONS as error:
            failures.append(str(wrap_user_exception("Checking", error)))
    texts = [re.sub(r"\x1b\[\d+m|WARN: ", "", str(caught.message)) for caught in caught_warnings]
    return [
        f"Gymnasium's checker says: {text}"
        for text in dict.fromkeys(texts + failures)
        if not re.search(_IGNORED_WARNINGS, text)
    ]
