"""Tests at start-up whether several instances of an environment can run side by side.

Two temporary instances run short episodes with the same seed and actions: first alone, and then
interleaved. The results are compared column by column (each observation element, and the reward),
so that unseeded noise in one column does not hide a dependence in another. Nothing is timed.
"""

import contextlib
import enum
import math
import random
from collections.abc import Callable, Iterator

import gymnasium as gym
import numpy as np

from rollick.envs.pools.base import EnvPool
from rollick.envs.pools.serial import SerialEnvPool
from rollick.envs.spec import MAX_REWARD, EnvSpec
from rollick.errors import Error

LONG_HORIZON = 24
SHORT_HORIZON = 3
# The episodes that every environment runs. Only one that looks suspicious runs more.
SOLO_HORIZONS = LONG_HORIZON, LONG_HORIZON, SHORT_HORIZON, SHORT_HORIZON
INTERLEAVED_HORIZONS = LONG_HORIZON, SHORT_HORIZON, SHORT_HORIZON
CONFIRMATION_EPISODES = 16
MIN_CONFIRMING_EPISODES = 5
TOLERANCE = 1e-6  # relative, for float32 rounding
# Physics engines keep caches between episodes, whose effect is small beside that of the seed.
MIN_HISTORY_TO_SEED_RATIO = 0.1
# Wald's sequential probability ratio test, of a win probability of 0.87 against 0.5. Under
# independence, a column reaches the upper limit with a probability below exp(-16), or 1e-7.
WIN_LOG_RATIO, LOSS_LOG_RATIO = math.log(0.87 / 0.5), math.log(0.13 / 0.5)
TIE_LOG_RATIO = -0.2  # so that a column without evidence is soon dropped
MIN_LOG_RATIO, MAX_LOG_RATIO = -6, 16
MAX_SIGN_TEST_TRIALS = 150


class InstanceDependence(enum.Enum):
    """Why instances are not independent. Each value completes a sentence for the user."""

    SHARED_STATE = "its instances share state: stepping one changes the results of another"
    EPISODE_ORDER = (
        "its episodes depend on the earlier ones and not only on the seed, so that several "
        "instances would repeat one another's episodes"
    )


def probe_env(create_env: Callable[[], gym.Env], spec: EnvSpec) -> InstanceDependence | None:
    """Apply `find_instance_dependence` to two temporary instances."""
    with contextlib.closing(SerialEnvPool(create_env, spec)) as pool:
        return find_instance_dependence(pool)


def find_instance_dependence(pool: EnvPool) -> InstanceDependence | None:
    """Test the unused instances 0 and 1 of `pool`, and return why they are dependent, if they are.

    An environment that fails on its own yields None, since the run itself reports that better.
    """
    with _preserve_global_random_state(), contextlib.suppress(Error):
        return _DependenceProbe(pool).find_dependence()
    return None


class _Episode:
    """One episode of a random policy, recorded as rows of [observation, reward]."""

    def __init__(self, pool: EnvPool, env_index: int, seed: int, action_seed: int | None = None):
        self._pool, self._env_index, self._seed = pool, env_index, seed
        self._rng, self.is_done = (
            np.random.default_rng(seed if action_seed is None else action_seed),
            False,
        )
        self.rows: list[np.ndarray] = []
        self._seed_global_generators()
        self._obs = pool.reset_envs([env_index], [seed])
        self._append_row(0)

    def take_step(self) -> None:
        actions = self._pool.spec.draw_random_actions(self._rng, self._obs)
        if not self._pool.spec.are_actions_legal(self._obs, actions):
            raise Error("The action mask is empty.")
        self._seed_global_generators()
        step = self._pool.step_envs([self._env_index], actions)
        self._obs, self.is_done = step.next_obs, step.terminated[0] or step.truncated[0]
        self._append_row(step.reward[0])

    def run_steps(self, horizon: int) -> np.ndarray:
        while len(self.rows) <= horizon and not self.is_done:
            self.take_step()
        return np.array(self.rows)

    def _append_row(self, reward: float) -> None:
        rows = self._obs.rows
        if self._pool.spec.obs_codec.find_invalid_row(rows) or not abs(reward) < MAX_REWARD:
            raise Error("The observation or the reward is invalid.")
        self.rows.append(np.concatenate([rows[0], [reward]], dtype=np.float32))

    def _seed_global_generators(self) -> None:
        """Instances that merely draw from the same global generator are independent."""
        seed = 1000 * self._seed + len(self.rows)
        np.random.seed(seed)
        random.seed(seed)


class _DependenceProbe:
    def __init__(self, pool: EnvPool):
        self._pool, self._latest_seed = pool, 0
        self._first = self._latest = np.empty(0)  # solo episodes of instance 0
        # For each column: whether the two instances have always agreed, in how many episodes it
        # differed from the episode before, and by how much in all.
        column_count = pool.spec.obs_codec.size + 1
        self._is_reproducible = np.ones(column_count, bool)
        self._change_counts = np.zeros(column_count, int)
        self._total_changes = np.zeros(column_count)

    def find_dependence(self) -> InstanceDependence | None:
        for horizon in SOLO_HORIZONS:
            self._run_solo_episodes(horizon)
        if self._depends_on_episode_order():
            return InstanceDependence.EPISODE_ORDER
        if self._changes_when_interleaved() or self._follows_other_instance():
            return InstanceDependence.SHARED_STATE
        return None

    def _run_solo_episodes(self, horizon: int) -> None:
        """Run the episode with seed 0 once more on each instance."""
        episode, twin = (_Episode(self._pool, index, 0).run_steps(horizon) for index in (0, 1))
        self._is_reproducible &= _compute_differences(episode, twin) == 0
        if len(self._first):
            changes = _compute_differences(episode, self._latest)
            self._change_counts += changes > 0
            self._total_changes += changes
        else:
            self._first = episode
        self._latest = episode

    def _depends_on_episode_order(self) -> bool:
        """Whether the instances change from episode to episode, and both in the same way."""
        for _ in range(CONFIRMATION_EPISODES):
            if not self._change_counts[self._is_reproducible].any():
                return False
            self._run_solo_episodes(LONG_HORIZON)
        seed_effects = np.zeros_like(self._total_changes)
        for _ in range(2):
            episode = _Episode(self._pool, 0, 0).run_steps(LONG_HORIZON)
            twin = _Episode(self._pool, 1, self._draw_seed(), action_seed=0).run_steps(LONG_HORIZON)
            seed_effects += _compute_differences(episode, twin) / 2
        history_effects = self._total_changes / (len(SOLO_HORIZONS) + CONFIRMATION_EPISODES - 1)
        is_changing = self._is_reproducible & (self._change_counts >= MIN_CONFIRMING_EPISODES)
        return bool(
            (is_changing & (history_effects > MIN_HISTORY_TO_SEED_RATIO * seed_effects)).any()
        )

    def _changes_when_interleaved(self) -> bool:
        """Whether a column that is constant across solo episodes differs in interleaved ones."""
        is_stable = self._is_reproducible & (self._change_counts == 0)
        if not any(
            self._run_interleaved_episode(horizon)[is_stable].any()
            for horizon in INTERLEAVED_HORIZONS
        ):
            return False
        difference_counts = np.zeros_like(self._change_counts)
        for _ in range(CONFIRMATION_EPISODES):  # to rule out a rare unseeded event
            solo_episode = _Episode(self._pool, 0, 0).run_steps(LONG_HORIZON)
            is_stable &= _compute_differences(solo_episode, self._first) == 0
            difference_counts += self._run_interleaved_episode(LONG_HORIZON)
        return bool((difference_counts[is_stable] >= MIN_CONFIRMING_EPISODES).any())

    def _run_interleaved_episode(self, horizon: int) -> np.ndarray:
        """Return which columns differ from the solo episode. A failure counts for all of them."""
        try:
            episode = _Episode(self._pool, 0, 0)
            other = _Episode(self._pool, 1, self._draw_seed())
            while len(episode.rows) <= horizon and not episode.is_done:
                other.take_step()
                if other.is_done:
                    other = _Episode(self._pool, 1, self._draw_seed())
                episode.take_step()
        except Error:
            return np.ones_like(self._is_reproducible)
        return _compute_differences(np.array(episode.rows), self._first) > 0

    def _follows_other_instance(self) -> bool:
        """A sequential sign test for environments that are not reproducible.

        Between instance 0's reset and its step, instance 1 starts two episodes. If the instances
        are independent, the step's result is equally likely to be nearer to either episode's
        latest observation. If they share a simulator, it continues from the second.
        """
        log_ratios, is_candidate = np.zeros(len(self._is_reproducible)), ~self._is_reproducible
        for _ in range(MAX_SIGN_TEST_TRIALS):
            if not is_candidate.any():
                break
            episode = _Episode(self._pool, 0, self._draw_seed())
            earlier, later = self._advance_other_instance(), self._advance_other_instance()
            episode.take_step()
            initial, result = episode.rows
            distance = abs(result - later)
            is_win = (distance < abs(result - earlier)) & (distance <= abs(result - initial))
            is_loss = distance > abs(result - earlier)
            log_ratios += np.select(
                [is_win, is_loss], [WIN_LOG_RATIO, LOSS_LOG_RATIO], TIE_LOG_RATIO
            )
            is_candidate &= log_ratios > MIN_LOG_RATIO
            if (log_ratios[is_candidate] >= MAX_LOG_RATIO).any():
                return True
        return False

    def _advance_other_instance(self) -> np.ndarray:
        """Leave instance 1 in a random non-terminal state, and return its latest row."""
        other = _Episode(self._pool, 1, self._draw_seed())
        other.run_steps(SHORT_HORIZON)
        return (_Episode(self._pool, 1, self._draw_seed()) if other.is_done else other).rows[-1]

    def _draw_seed(self) -> int:
        self._latest_seed += 1
        return self._latest_seed


def _compute_differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The mean absolute difference in each column, over the steps that both episodes have."""
    length = min(len(first), len(second))
    differences = abs(first[:length] - second[:length])
    return np.where(differences > TOLERANCE * abs(first[:length]), differences, 0).mean(0)


def get_global_random_state() -> tuple[object, ...]:
    """Return a value that changes with any draw from NumPy's or Python's global generator."""
    return *(np.asarray(field).tolist() for field in np.random.get_state()), random.getstate()


@contextlib.contextmanager
def _preserve_global_random_state() -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
