"""Scoring a policy by running whole episodes."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from rollick.backend import move_to_device
from rollick.collection.validation import (
    create_invalid_evaluation_error,
    find_invalid_value,
    validate_evaluation_steps,
    validate_masks,
)
from rollick.envs.factory import EnvHandle, open_env
from rollick.envs.info import InfoSpec, create_missing_key_error
from rollick.envs.pools.base import EnvPool
from rollick.envs.protocol import CompiledEnv, CompiledEnvHandle
from rollick.envs.source import EnvSource, bind_env_kwargs, get_source_name
from rollick.envs.spec import DEFAULT_MAX_EPISODE_STEPS, EnvSpec
from rollick.errors import Error, validate_number
from rollick.evaluation.controller import Controller, open_controlled_env
from rollick.evaluation.objective import Objective
from rollick.evaluation.score import Score, to_episode_values
from rollick.policy import Policy
from rollick.spaces.matching import validate_same_spaces

MAX_EPISODES = 10**7
DEFAULT_ENV_COUNT = 16
INFO_CHUNK_LENGTH = 256  # time steps whose `info` values are reduced at once
LOG_INTERVAL_SECONDS = 0.2

progress_logger = logging.getLogger("rollick.evaluation")


def evaluate(
    policy: Policy | Controller,
    env: EnvSource,
    episodes: int = 20,
    seed: int = 0,
    *,
    max_steps: int | None = None,
    envs: int | None = None,
    gamma: float = 1,
    metrics: Mapping[str, str] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Score:
    """Run `policy` for a number of episodes, and return its score.

    Args:
        policy: A trained policy, or any function from an observation to an action. A function
            runs one episode at a time, and its `reset()`, if it has one, is called before each.
            A policy for several tasks needs an `env` that names its task.
        env: Any environment that `train` accepts, with the spaces of the policy.
        episodes: The number of episodes.
        seed: Seeds the episodes and the policy's sampling. Equal seeds give equal scores.
        max_steps: The step at which an episode is truncated. The default is the environment's
            limit, or 10,000 if it declares none.
        envs: The number of parallel environments for a policy. The default is at most 16.
        gamma: The discount factor of the reported returns.
        metrics: For each key of `info` to measure, "sum", "mean", "max" or "last".
        env_kwargs: Keyword arguments with which the environment is created.

    Returns:
        The return, the length and the metrics of each episode.

    Raises:
        Error: If an argument is invalid, the spaces differ, the environment or the function
            fails, or a key of `metrics` never appears.
    """
    config = EvaluationConfig(
        episodes, seed, max_steps, envs, gamma, Objective.from_arguments(metrics).info_spec
    )
    return run_evaluation(policy, bind_env_kwargs(env, env_kwargs), config)


class EvaluationConfig(NamedTuple):
    """The arguments of `evaluate`."""

    episode_count: int
    seed: int
    max_steps: int | None = None
    env_count: int | None = None
    gamma: float = 1
    info_spec: InfoSpec = InfoSpec()
    uses_first_instance: bool = False  # of a vector environment, as a function does

    def validate_arguments(self) -> None:
        validate_number("episodes", self.episode_count, 1, MAX_EPISODES, integer=True)
        validate_number("seed", self.seed, 0, integer=True)
        validate_number("gamma", self.gamma, 0, 1)
        for name, count in ("max_steps", self.max_steps), ("envs", self.env_count):
            if count is not None:
                validate_number(name, count, 1, integer=True)


def run_evaluation(policy: Policy | Controller, env: Any, config: EvaluationConfig) -> Score:
    """`evaluate`, with the other arguments in `config`."""
    validate_evaluable(policy)
    config.validate_arguments()
    if not isinstance(policy, Policy):
        with open_controlled_env(policy, env, config.info_spec) as (placeholder_policy, handle):
            return _score_on_handle(placeholder_policy, handle, config)
    if isinstance(env, str | CompiledEnv) and get_source_name(env) in policy.tasks:
        policy = policy.task(get_source_name(env))
    used_features = {"masks": policy.data.mask_source, "pixels": policy.data.obs_codec.images}
    with open_env(
        env,
        config.env_count,
        lambda _: min(config.episode_count, DEFAULT_ENV_COUNT),
        None,
        [name for name, value in used_features.items() if value],
        info_spec=config.info_spec,
        obs_encoding=policy.data.obs_codec.encoding,
    ) as handle:
        validate_same_spaces(policy.data, handle.pool.spec, "the policy", "the environment")
        if policy.data.mask_source and not handle.pool.spec.mask_source:
            raise Error(
                "The policy was trained with action masks, and this environment gives none. Use "
                "one that does."
            )
        return _score_on_handle(policy, handle, config)


def validate_evaluable(policy: Any) -> None:
    if not (isinstance(policy, Policy) or callable(policy)):
        raise Error(
            "evaluate takes a Policy, such as run.policy or load(path), or a function from an "
            f"observation to an action, not {policy!r:.100}."
        )


def _score_on_handle(policy: Policy, handle: EnvHandle, config: EvaluationConfig) -> Score:
    pool, env_indices = handle.pool, handle.training_env_indices
    if config.uses_first_instance and isinstance(pool, EnvPool) and pool.is_synchronous:
        env_indices = env_indices[:1]
    evaluator = Evaluator(
        env_spec=pool.spec,
        pool=pool,
        env_indices=env_indices,
        seed=config.seed,
        max_episode_steps=config.max_steps or pool.spec.episode_limit or DEFAULT_MAX_EPISODE_STEPS,
        gamma=config.gamma,
    )
    score = evaluator.run_episodes(policy, 0, range(config.episode_count))
    evaluator.validate_info_keys()
    return score


class EvaluationTimeout(Exception):
    """An evaluation ran past its deadline."""


class EpisodeResults(NamedTuple):
    """Every field has one entry for each episode."""

    returns: np.ndarray
    lengths: np.ndarray
    is_capped: np.ndarray  # the episode was still running at `max_episode_steps`
    info_totals: np.ndarray  # as `InfoSpec` defines them


@dataclasses.dataclass(frozen=True)
class Evaluator:
    """Runs episodes on the instances `env_indices` of `pool`."""

    env_spec: EnvSpec
    pool: EnvPool | CompiledEnvHandle | None  # None if the run has no environment
    env_indices: range
    seed: int
    max_episode_steps: int = DEFAULT_MAX_EPISODE_STEPS
    deadline: float = math.inf  # a value of `time.monotonic()`
    gamma: float = 1
    chunk_length: int = 64  # time steps of a JAX environment in one compiled call

    @property
    def is_synchronous(self) -> bool:
        """Whether all instances step whenever one does."""
        return not isinstance(self.pool, EnvPool) or self.pool.is_synchronous

    @property
    def parallel_env_count(self) -> int:
        """The number of instances that step in the time of one."""
        return self.pool.parallel_env_count if isinstance(self.pool, EnvPool) else 1

    def validate_info_keys(self) -> None:
        """Raise `Error` if a requested key of `info` has not appeared in any step so far."""
        if self.pool and (required_keys := self.env_spec.info.required_keys):
            seen_keys = self.pool.get_seen_info_keys()
            for key in required_keys:
                if key not in seen_keys:
                    raise create_missing_key_error(key, seen_keys)

    def run_episodes(self, policy: Policy, seed_stream_index: int, episode_indices: range) -> Score:
        """Run the episodes whose seeds `seed`, `seed_stream_index` and `episode_indices` determine.

        Raises:
            EvaluationTimeout: If `deadline` passes.
            Error: If the environment fails, or returns an invalid value.
        """
        batch_size = len(self.env_indices)
        batches = [
            self._run_episode_batch(policy, seed_stream_index, episode_indices[i : i + batch_size])
            for i in range(0, len(episode_indices), batch_size)
        ]
        results = EpisodeResults(*map(np.concatenate, zip(*batches, strict=True)))
        info, totals = self.env_spec.info, results.info_totals
        metrics, costs = info.compute_metrics(totals), info.compute_costs(totals).T
        return Score(
            returns=tuple(results.returns.tolist()),
            lengths=tuple(results.lengths.tolist()),
            stochastic=policy.stochastic,
            capped=int(results.is_capped.sum()),
            cap=self.max_episode_steps,
            episode_metrics={key: to_episode_values(metrics[key]) for key in metrics},
            episode_costs=dict(zip(info.cost_keys, map(to_episode_values, costs), strict=True)),
        )

    def _run_episode_batch(
        self, policy: Policy, seed_stream_index: int, episode_indices: range
    ) -> EpisodeResults:
        """Run one episode on each instance, so that short episodes are not overrepresented."""
        sequences = (
            np.random.SeedSequence(self.seed, spawn_key=(seed_stream_index, episode_index))
            for episode_index in episode_indices
        )
        seeds = [int(sequence.generate_state(1)[0]) // 2 for sequence in sequences]
        rng = np.random.default_rng([*seeds, 1])
        next_log_time = 0.0

        def report_step(episode_step: int) -> None:
            nonlocal next_log_time
            if (now := time.monotonic()) > self.deadline:
                raise EvaluationTimeout
            if now >= next_log_time:
                next_log_time, episode = now + LOG_INTERVAL_SECONDS, episode_indices[0] + 1
                progress_logger.info("evaluating episode %d, step %d", episode, episode_step)

        if isinstance(self.pool, CompiledEnvHandle):
            return self._run_on_device(self.pool, policy, seeds, rng, report_step)
        assert self.pool
        return self._run_on_host(self.pool, policy, seeds, rng, report_step)

    def _run_on_device(
        self,
        env_handle: CompiledEnvHandle,
        policy: Policy,
        seeds: list[int],
        rng: np.random.Generator,
        report_step: Callable[[int], None],
    ) -> EpisodeResults:
        from rollick.compiled.rollout import CompiledRollout  # which other runs never import

        models, weights = zip(*policy.data.all_members, strict=True)
        actor_weights = move_to_device(tuple(member.actor_weights for member in weights))
        rollout, env_count = CompiledRollout.from_handle(env_handle, models), len(self.env_indices)
        env_batch = rollout.create_initial_state(env_count, env_handle.attributes)
        shape = self.chunk_length, env_count
        episode_seeds = np.tile(np.resize(seeds, env_count).astype(np.uint32), (shape[0], 1))
        returns, lengths = np.zeros(env_count), np.zeros(env_count, int)
        is_running, info = np.ones(env_count, bool), self.env_spec.info
        totals = info.create_totals(env_count)
        for first_step in range(0, self.max_episode_steps, self.chunk_length):
            report_step(first_step)
            noise = policy.draw_action_noise(rng, math.prod(shape)).reshape(*shape, -1)
            env_batch, output = rollout.run_compiled(actor_weights, env_batch, noise, episode_seeds)
            output = jax.tree.map(np.asarray, output)
            step_indices = first_step + np.arange(self.chunk_length)[:, None]
            is_first_episode = is_running & (output.episode_step == step_indices + 1)
            is_counted = is_first_episode & (step_indices < self.max_episode_steps)
            validate_evaluation_steps(
                self.env_spec,
                obs=output.obs.select_rows(is_counted),
                next_obs=output.next_obs.select_rows(is_counted),
                reward=output.reward[is_counted],
                episode_step=output.episode_step[is_counted],
            )
            if output.info_values is not None:
                values = np.where(is_counted[..., None], output.info_values, np.nan)
                info.validate_values(values)
                totals = info.add_steps(totals, values)
            discounts = np.float64(self.gamma) ** step_indices
            returns += (np.where(is_counted, output.reward, 0) * discounts).sum(0)
            lengths += is_counted.sum(0)
            is_running &= ~(is_counted & (output.terminated | output.truncated)).any(0)
            if not is_running[: len(seeds)].any():
                break
        fields = returns, lengths, is_running, totals
        return EpisodeResults(*(field[: len(seeds)] for field in fields))

    def _run_on_host(
        self,
        pool: EnvPool,
        policy: Policy,
        seeds: list[int],
        rng: np.random.Generator,
        report_step: Callable[[int], None],
    ) -> EpisodeResults:
        pool.synchronize_variables()
        spec, episode_count = pool.spec, len(seeds)
        returns, is_capped = np.zeros(episode_count), np.ones(episode_count, bool)
        lengths = np.full(episode_count, self.max_episode_steps)
        info_buffer = _InfoBuffer(spec.info, episode_count)
        # The batch keeps the size that it has in training, so that both use one compiled actor.
        obs, recurrent_state = spec.create_zero_obs(len(self.env_indices)), None
        running_rows, running_envs = (
            np.arange(episode_count),
            list(self.env_indices[:episode_count]),
        )
        obs.assign_rows(running_rows, pool.reset_envs(running_envs, seeds))
        if invalid := find_invalid_value(spec.obs_codec, obs.rows):
            raise create_invalid_evaluation_error(invalid.description, episode_step=0)
        for episode_step in range(1, self.max_episode_steps + 1):
            report_step(episode_step)
            if spec.mask_source:
                validate_masks(spec, obs.select_rows(running_rows), "in an evaluation episode")
            mask = spec.get_action_mask(obs)
            actions, recurrent_state = policy.act_on_encoded(obs.rows, rng, mask, recurrent_state)
            step = pool.step_envs(running_envs, actions[running_rows])
            if invalid := find_invalid_value(spec.obs_codec, step.next_obs.rows, step.reward):
                raise create_invalid_evaluation_error(invalid.description, episode_step)
            obs.assign_rows(running_rows, step.next_obs)
            returns[running_rows] += self.gamma ** (episode_step - 1) * step.reward
            if step.info_values is not None:
                info_buffer.add_step(running_rows, step.info_values)
            is_done = step.terminated | step.truncated
            if np.count_nonzero(is_done):
                finished_rows, running_rows = running_rows[is_done], running_rows[~is_done]
                lengths[finished_rows], is_capped[finished_rows] = episode_step, False
                running_envs = [self.env_indices[row] for row in running_rows]
                if not running_envs:
                    break
        return EpisodeResults(returns, lengths, is_capped, info_buffer.reduce_steps())


class _InfoBuffer:
    """Reduces the `info` values of a batch of episodes in chunks, which is faster than by steps."""

    def __init__(self, info: InfoSpec, episode_count: int):
        self._info, self._totals = info, info.create_totals(episode_count)
        self._values = info.fill_absent_values(None, INFO_CHUNK_LENGTH, episode_count)
        self._step_count = 0

    def add_step(self, rows: np.ndarray, values: np.ndarray) -> None:
        self._values[self._step_count, rows] = values
        self._step_count += 1
        if self._step_count == INFO_CHUNK_LENGTH:
            self.reduce_steps()

    def reduce_steps(self) -> np.ndarray:
        """Empty the buffer, and return the totals of all steps so far."""
        if self._step_count:
            self._totals = self._info.add_steps(self._totals, self._values[: self._step_count])
            self._values[:], self._step_count = np.nan, 0
        return self._totals
