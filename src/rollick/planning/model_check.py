"""A check of a toy-text environment's transition table `P` against its actual `step`.

Wrappers, and state that the observation omits, change the dynamics without changing `P`.
"""

import collections
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import gymnasium as gym
import numpy as np
from scipy.special import rel_entr

from rollick.envs.user_code import wrap_user_exception
from rollick.errors import Error

ROLLOUT_STEPS = 3000
MAX_PROBED_PAIRS = 3000
MAX_REWARD_PROBES = 2000  # steps that target each distinct reward, however rarely it is reached
PROBES_PER_REWARD = 100
PROBES_PER_RESET = 10
# A frequency is rejected if the Chernoff bound on its probability is below exp(-25).
MAX_FREQUENCY_DIVERGENCE = 25

TransitionTable = Mapping[int, Mapping[int, Any]]


class _Outcome(NamedTuple):
    next_state: int | None  # None for termination
    reward: float

    def __str__(self) -> str:
        target = "termination" if self.next_state is None else f"state {self.next_state}"
        return f"{target} with reward {self.reward:g}"


def validate_transition_table(env: gym.Env, table: TransitionTable) -> None:
    """Step `env`, and compare its transitions, rewards and their frequencies with `table`.

    Args:
        env: The environment, with its wrappers. It is reset, but its random generator is restored.
        table: Lists of (probability, next state, reward, terminated), by state and action.

    Raises:
        Error: If `step` contradicts `table`, or fails.
    """
    base_env = env.unwrapped
    if type(base_env).step is gym.Env.step:  # the table is the only definition of the dynamics
        return
    saved_attributes = {
        name: getattr(base_env, name) for name in ("render_mode", "_np_random", "_np_random_seed")
    }
    base_env.render_mode = None
    sampler = _TransitionSampler(env, table)
    try:
        start_states = sampler.run_rollouts()
        # Gymnasium's own toy-text classes keep their state in `s`, so any state can be tested.
        modules = [base.__module__ for base in type(base_env).__mro__]
        if any(module.startswith("gymnasium.envs.toy_text") for module in modules):
            sampler.probe_pairs(_find_reachable_pairs(table, start_states))
    except Error:
        raise
    except Exception as error:
        raise wrap_user_exception("Checking the table `P` against step()", error) from error
    finally:
        vars(base_env).update(saved_attributes)
    sampler.validate_frequencies()


class _TransitionSampler:
    """Counts sampled outcomes, and rejects any that the table does not list."""

    def __init__(self, env: gym.Env, table: TransitionTable):
        self.env, self.table = env, table
        self.distributions: dict[tuple[int, int], dict[_Outcome, float]] = {}
        self.counts = collections.defaultdict[tuple[int, int], collections.Counter[_Outcome]](
            collections.Counter
        )

    def run_rollouts(self) -> set[int]:
        """Cycle through the actions of each visited state. Return the start states."""
        self.env.reset(seed=0)
        state, start_states, visit_counts = None, set(), collections.Counter[int]()
        for _ in range(ROLLOUT_STEPS):
            if state is None or not self.table.get(state):
                state = int(self.env.reset()[0])
                start_states.add(state)
                continue
            actions = list(self.table[state])
            visit_counts[state] += 1
            action = actions[visit_counts[state] % len(actions)]
            state = self._sample_step(state, action)
        return start_states

    def probe_pairs(self, pairs: list[tuple[int, int]]) -> None:
        """Set the state directly, for a sample of `pairs` and for every distinct reward."""
        pair_by_reward = {
            (reward, terminated): (state, action)
            for state, action in pairs
            for probability, _, reward, terminated in self.table[state][action]
            if probability > 0
        }
        reward_probes = (list(pair_by_reward.values()) * PROBES_PER_REWARD)[:MAX_REWARD_PROBES]
        order = np.random.default_rng(0).permutation(len(pairs))[:MAX_PROBED_PAIRS]
        probes = itertools.chain(reward_probes, (pairs[index] for index in order))
        has_ended = True
        for index, (state, action) in enumerate(probes):
            if has_ended or index % PROBES_PER_RESET == 0:
                self.env.reset()
            vars(self.env.unwrapped)["s"] = state
            has_ended = self._sample_step(state, action) is None

    def validate_frequencies(self) -> None:
        """Test each outcome alone, and pooled with those of the same rank and probability."""
        pooled_counts = collections.defaultdict[tuple[int, float], np.ndarray](lambda: np.zeros(2))
        for (state, action), counts in self.counts.items():
            total = counts.total()
            for rank, (outcome, probability) in enumerate(
                self.distributions[state, action].items()
            ):
                pooled_counts[rank, probability] += counts[outcome], total
                if _is_implausible(counts[outcome], total, probability):
                    _raise_mismatch(
                        f"action {action} in state {state} led to {outcome} in {counts[outcome]} "
                        f"of {total} steps, but `P` gives it probability {probability:.3g}"
                    )
        for (_, probability), (count, total) in pooled_counts.items():
            if _is_implausible(count, total, probability):
                _raise_mismatch(
                    f"outcomes to which `P` gives probability {probability:.3g} occurred in "
                    f"{count:.0f} of {total:.0f} steps"
                )

    def _sample_step(self, state: int, action: int) -> int | None:
        """Return the next state, or None if the episode has ended."""
        obs, reward, terminated, truncated, _ = self.env.step(action)
        observed = _Outcome(None if terminated else int(obs), float(reward))
        distribution = self._get_distribution(state, action)
        for outcome in [observed] if observed in distribution else distribution:
            is_same_reward = math.isclose(outcome.reward, observed.reward, rel_tol=1e-6)
            if outcome.next_state == observed.next_state and is_same_reward:
                self.counts[state, action][outcome] += 1
                return None if truncated else observed.next_state
        _raise_mismatch(
            f"action {action} in state {state} led to {observed}, but `P` lists only "
            f"{'; '.join(map(str, distribution)):.300}"
        )

    def _get_distribution(self, state: int, action: int) -> dict[_Outcome, float]:
        if (state, action) not in self.distributions:
            distribution = self.distributions[state, action] = {}
            for probability, next_state, reward, terminated in self.table[state][action]:
                if probability > 0:
                    outcome = _Outcome(None if terminated else int(next_state), float(reward))
                    distribution[outcome] = distribution.get(outcome, 0) + probability
        return self.distributions[state, action]


def _find_reachable_pairs(table: TransitionTable, start_states: set[int]) -> list[tuple[int, int]]:
    states, discovered, pairs = sorted(start_states), set(start_states), []
    for state in states:
        for action, outcomes in table.get(state, {}).items():
            pairs.append((state, action))
            for probability, next_state, _, terminated in outcomes:
                if probability > 0 and not terminated and next_state not in discovered:
                    discovered.add(next_state)
                    states.append(next_state)
    return pairs


def _is_implausible(count: float, total: float, probability: float) -> bool:
    frequency, probability = count / total, min(probability, 1 - 1e-9)
    divergence = rel_entr(frequency, probability) + rel_entr(1 - frequency, 1 - probability)
    return total * divergence > MAX_FREQUENCY_DIVERGENCE


def _raise_mismatch(observation: str) -> NoReturn:
    raise Error(
        f"The environment's step() contradicts its table `P`: {observation}. A wrapper or an "
        "option changes the dynamics but not `P`. Remove it, or use MDP.from_table."
    )
