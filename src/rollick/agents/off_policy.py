"""The base class of the off-policy agents: it fills replay, samples it and schedules updates.

`learn` runs on the host, with NumPy random numbers and a `HostReplayBuffer`, for a state from
`init`. For a state from `init_on_device`, JAX can trace the same code.
"""

import abc
import dataclasses
import math
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np

from rollick.agents.base import (
    Agent,
    Hyperparameters,
    Metrics,
    Rollouts,
    State,
    TaskGoalFunctions,
)
from rollick.agents.common.control_flow import compute_maximum, is_host_zero, run_loop
from rollick.agents.common.intrinsic_reward import (
    compute_bonus_scale,
    compute_novelty,
    remove_bonus_from_values,
)
from rollick.agents.common.optimizer import compute_learning_rate
from rollick.agents.common.td_config import (
    DEFAULT_MAX_N_STEPS,
    OffPolicyStatistics,
    TdTargetConfig,
    compute_td_target_config,
    create_td_settings,
    update_value_normalizer,
)
from rollick.agents.common.td_learning import (
    DECAY_UPDATES,
    UPDATES_PER_BLOCK,
    TdBatch,
    UpdateInputs,
)
from rollick.agents.common.update import compiled_update
from rollick.networks.layers import ACTIVATIONS
from rollick.networks.model import Model, Weights
from rollick.replay.buffer import ReplayBuffer, ReplayConfig, SampleSpec
from rollick.replay.device import DeviceReplayBuffer
from rollick.replay.host import HostReplayBuffer
from rollick.replay.random_source import RandomSource, create_key
from rollick.settings import choice, setting
from rollick.spaces.goals import GoalFunctions
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array

DEFAULT_HINDSIGHT_GOAL_COUNT = 4
DEFAULT_LEARNING_RATE, WIDE_CRITIC_LEARNING_RATE = 2e-3, 1e-3
MIN_ROWS_PER_TASK = 32  # in a batch of the default size
# Data is scarce at first, so the update ratio starts 4 times as high and decays over these steps.
UPDATE_BOOST_STEPS = 1000


class UpdateSchedule(NamedTuple):
    """How many gradient steps are due after a number of environment steps."""

    warmup_steps: Array
    updates_per_step: float

    def count_blocks(self, step_count: Array) -> Array:
        """Return the number of update blocks that are due after `step_count` steps of one task."""
        xp = step_count.__array_namespace__()
        steps = compute_maximum(step_count - self.warmup_steps, 0)
        extra_steps = 3 * UPDATE_BOOST_STEPS * -xp.expm1(-steps / UPDATE_BOOST_STEPS)
        update_count = self.updates_per_step * (steps + extra_steps)
        return xp.ceil(update_count / UPDATES_PER_BLOCK).astype(int)


@runtime_checkable
class OnlineOffPolicyAgent(Protocol):
    """The settings of an off-policy agent that learns while it collects: all but FQI."""

    @property
    def updates_per_step(self) -> float | None: ...

    @property
    def warmup_steps(self) -> int | None: ...

    def get_hindsight_goal_count(self, task: TaskSpec) -> int: ...


def create_update_schedule(
    agent: OnlineOffPolicyAgent, model: Model, default_warmup_steps: Array
) -> UpdateSchedule:
    """Return the schedule for the agent's `warmup_steps` and `updates_per_step`, or defaults."""
    # With hindsight, each transition is training data for many goals.
    has_hindsight = any(map(agent.get_hindsight_goal_count, model.tasks))
    return UpdateSchedule(
        default_warmup_steps if agent.warmup_steps is None else agent.warmup_steps,
        agent.updates_per_step or (1 if has_hindsight else 0.25),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicyAgent(Agent):
    """An agent with replay. Its `update` maps `UpdateInputs` to `UpdateOutputs`."""

    uses_exploration_bonus: ClassVar[bool] = True
    adapts_horizon: ClassVar[bool] = False  # see `td_config`; it also prefers recent transitions
    # The subclass's settings that `compute_coefficients` reads from `State.hyperparameters`.
    coefficient_settings: ClassVar[tuple[str, ...]] = ()

    learning_rate: float | None = setting(None, 0, 1)
    batch_size: int | None = setting(None, 1, 2**16, whole=True)
    n_steps: int | None = setting(None, 1, 100, whole=True)  # the length of TD targets
    replay_size: int = setting(1_000_000, 1, 10**9, whole=True)  # in transitions
    priorities: float = setting(0, 0, 1)  # the exponent of prioritized replay
    rarity: float = setting(0, 0, 1)  # the exponent of sampling by inverse visit count
    keep_best: bool = choice(False, True)  # put the highest-reward transition in every batch
    hindsight: int | None = setting(None, 0, 100, whole=True)  # HER goals for each original one
    width: int | None = setting(None, 1, 4096, whole=True)
    depth: int | None = setting(None, 1, 16, whole=True)
    activation: str | None = choice(None, *ACTIVATIONS)  # of the hidden layers
    max_grad_norm: float | None = setting(None, 1e-9, 1e9)  # the limit on a gradient's L2 norm

    @abc.abstractmethod
    def init_learner(self, model: Model, weights: Weights) -> Any:
        """Return the initial `State.learner`, with target networks equal to `weights`."""

    @abc.abstractmethod
    def get_update_schedule(self, model: Model, state: State) -> UpdateSchedule | None:
        """Return the schedule of updates, or None if `learn` only fills replay."""

    def compute_coefficients(self, hyperparameters: Hyperparameters) -> Hyperparameters:
        """Return `UpdateInputs.coefficients`, before they are rounded to float32."""
        return {name: hyperparameters[name] for name in self.coefficient_settings}

    def compute_block_learning_rate(self, initial_rate: Array, update_count: Array) -> Array:
        """Return the float32 learning rate of the block that follows `update_count` updates."""
        return compute_learning_rate(initial_rate, update_count, DECAY_UPDATES)

    @property
    def uses_bootstrapping(self) -> bool:
        """Whether targets evaluate `next_obs`, which they skip if `gamma` is 0."""
        return self.gamma != 0

    def init(self, model: Model, blank: Rollouts, seed: int) -> State:
        return self._create_state(model, blank, seed, HostReplayBuffer)

    def init_on_device(self, model: Model, blank: Rollouts, seed: int) -> State:
        """Like `init`, with a `DeviceReplayBuffer` and a JAX key, so that `learn` can be traced.

        Raises:
            Error: If the settings or the tasks need a feature that the device buffer lacks.
        """
        state = self._create_state(model, blank, seed, DeviceReplayBuffer)
        return state._replace(seed=create_key(seed))

    def resolve_settings(self, model: Model, state: State) -> dict[str, Any]:
        config = self.get_td_target_config(model, state)
        schedule = self.get_update_schedule(model, state)
        return super().resolve_settings(model, state) | {
            "gamma": config.gamma,
            "n_steps": config.n_steps,
            "batch_size": self._get_rows_per_task(model) * len(model.tasks),
            "hindsight": max(map(self.get_hindsight_goal_count, model.tasks)),
            **(schedule._asdict() if schedule else {}),
        }

    def load_weights(self, model: Model, state: State, weights: Weights) -> State:
        return state._replace(weights=weights, learner=self.init_learner(model, weights))

    def get_policy_weights(self, model: Model, state: State) -> Weights:
        gammas = {
            task_index: gamma
            for task_index, gamma in enumerate(self.get_td_target_config(model, state).gamma)
            if self._has_exploration_bonus(model, state, task_index)
        }
        return remove_bonus_from_values(model, state, gammas)

    def learn(self, model: Model, state: State, rollouts: Rollouts) -> tuple[State, Metrics]:
        previous_step_count = state.step_count
        state = self._add_rollouts(model, state.observe(model, rollouts), rollouts)
        schedule = self.get_update_schedule(model, state)
        if schedule is None:
            return state, {}
        random_source = state.create_random_source()
        return run_loop(
            schedule.count_blocks(previous_step_count),
            schedule.count_blocks(state.step_count),
            lambda index, state: self.run_update_block(
                model, state, random_source.derive_stream(index), index
            ),
            state,
        )

    def run_update_block(
        self, model: Model, state: State, random_source: RandomSource, block_index: Array
    ) -> tuple[State, Metrics]:
        """Sample `UPDATES_PER_BLOCK` batches, and pass them to the compiled `update`.

        Args:
            model: The networks' definition.
            state: A state whose replay buffers are not empty.
            random_source: Draws the batches and the action noise.
            block_index: The number of earlier blocks, for the schedules.

        Returns:
            The next state, and the update's metrics.
        """
        xp = state.termination_counts.__array_namespace__()
        config = self.get_td_target_config(model, state)
        samples = [
            self._sample_batch(model, state, config, task_index, random_source)
            for task_index in range(len(model.tasks))
        ]
        batches, transition_ids = zip(*samples, strict=True)
        update_count = block_index * UPDATES_PER_BLOCK
        coefficients = self.compute_coefficients(state.hyperparameters)
        if self.max_grad_norm is not None:
            coefficients["max_grad_norm"] = state.hyperparameters["max_grad_norm"]
        inputs = UpdateInputs(
            batches=batches,
            learning_rate=self.compute_block_learning_rate(
                state.hyperparameters["learning_rate"], update_count
            ),
            pessimism_weights=config.pessimism_weight,
            update_count=xp.asarray(update_count, np.float32),
            coefficients={name: value.astype(np.float32) for name, value in coefficients.items()},
        )
        outputs = compiled_update(self, model)(state.weights, state.learner, inputs)
        replay = tuple(
            buffer.update_priorities(ids, td_errors)
            for buffer, ids, td_errors in zip(
                state.replay, transition_ids, outputs.td_errors, strict=True
            )
        )
        weights = state.weights._replace(**outputs.networks)
        if outputs.value_shifts is not None:
            shifts = zip(xp.asarray(outputs.value_shifts), weights.value_scaling, strict=True)
            normalizers = tuple(
                normalizer._replace(mean=normalizer.mean + shift * normalizer.std)
                for shift, normalizer in shifts
            )
            weights = weights._replace(value_scaling=normalizers)
        state = state._replace(weights=weights, learner=outputs.learner, replay=replay)
        return state, outputs.metrics | state.get_multiplier_metrics()

    def precompile_update(self, model: Model, blank: Rollouts) -> None:
        zero_reward = GoalFunctions(lambda achieved, _: 0 * achieved[:, 0], None)
        goal_functions = TaskGoalFunctions([zero_reward] * len(blank))
        state = self.init(model, blank, 0)._replace(goal_functions=goal_functions)
        state, _ = self.learn(model, state, blank)
        # During the warm-up, `learn` does not call `update`.
        self.run_update_block(model, state, state.create_random_source(), 0)

    def get_td_target_config(self, model: Model, state: State) -> TdTargetConfig:
        """Return `n_steps`, `gamma` and `pessimism_weight` for the TD targets of each task."""
        return compute_td_target_config(model, state, is_n_steps_set=self.n_steps is not None)

    def get_hindsight_goal_count(self, task: TaskSpec) -> int:
        """Return the relabeled goals for each original one in `task`; 0 without hindsight."""
        if not task.goals:
            return 0
        return DEFAULT_HINDSIGHT_GOAL_COUNT if self.hindsight is None else self.hindsight

    def _create_state(
        self,
        model: Model,
        example_rollouts: Rollouts,
        seed: int,
        buffer_class: type[HostReplayBuffer | DeviceReplayBuffer],
    ) -> State:
        if self.hindsight and not any(task.goals for task in model.tasks):
            self.raise_unsupported(
                f"use hindsight here: hindsight={self.hindsight} requires a Dict observation with "
                "'achieved_goal' and 'desired_goal', and a compute_reward method. Leave it out."
            )
        replay: tuple[ReplayBuffer, ...] = tuple(
            buffer_class.create_empty(task, rollout, self._get_replay_config(task))
            for task, rollout in zip(model.tasks, example_rollouts, strict=True)
        )
        weights = self.first_weights(model, seed)
        learner = self.init_learner(model, weights)
        hyperparameters = self._create_hyperparameters(model)
        statistics = tuple(OffPolicyStatistics.create_empty(each.env_count) for each in replay)
        state = State.first(model, weights, learner, seed, replay, hyperparameters)
        return state._replace(off_policy_statistics=statistics)

    def _create_hyperparameters(self, model: Model) -> Hyperparameters:
        names = [name for name in self.coefficient_settings if getattr(self, name) is not None]
        # At 0, these settings and `gamma` remove arrays or computations, so they are static.
        names += [name for name in ("priorities", "rarity", "max_grad_norm") if getattr(self, name)]
        hyperparameters = {name: np.array(getattr(self, name), np.float64) for name in names}
        is_wide = model.architecture.has_wide_q_critics
        default_rate = WIDE_CRITIC_LEARNING_RATE if is_wide else DEFAULT_LEARNING_RATE
        rate = default_rate if self.learning_rate is None else self.learning_rate
        hyperparameters["learning_rate"] = np.array(rate, np.float64)
        if self.uses_bootstrapping:
            settings = [
                create_td_settings(
                    task,
                    gamma=self.gamma_for(index),
                    n_steps=self.n_steps,
                    has_hindsight=self.get_hindsight_goal_count(task) > 0,
                    adapts_horizon=self.adapts_horizon,
                )
                for index, task in enumerate(model.tasks)
            ]
            for name in "gamma", "n_steps":
                hyperparameters[name] = np.stack([each[name] for each in settings], 1)
        return hyperparameters

    def _has_exploration_bonus(self, model: Model, state: State, task_index: int) -> bool:
        goal_count = self.get_hindsight_goal_count(model.tasks[task_index])
        return self.uses_exploration_bonus and not (goal_count and state.goal_functions[task_index])

    def _get_replay_config(self, task: TaskSpec) -> ReplayConfig:
        return ReplayConfig(
            size=self.replay_size,
            has_priorities=self.priorities > 0,
            has_state_counts=self.rarity > 0,
            keeps_best=self.keep_best,
            has_hindsight=self.get_hindsight_goal_count(task) > 0,
        )

    def _get_rows_per_task(self, model: Model) -> int:
        task_count = len(model.tasks)
        default_size = 32 if self.scorer or any(task.images for task in model.tasks) else 128
        batch_size = self.batch_size or max(default_size, MIN_ROWS_PER_TASK * task_count)
        return math.ceil(batch_size / task_count)

    def _add_rollouts(self, model: Model, state: State, rollouts: Rollouts) -> State:
        """Store the rollouts, and rescale values to the updated reward statistics."""
        statistics = tuple(
            each.add_rollout(rollout, moments.variance**0.5, self.adapts_horizon)
            for each, rollout, moments in zip(
                state.off_policy_statistics,
                state.penalize_rollouts(rollouts),
                state.reward_statistics,
                strict=True,
            )
        )
        state = state._replace(off_policy_statistics=statistics)
        gammas = self.get_td_target_config(model, state).gamma
        replay, updates = [], []
        for index, (task, rollout) in enumerate(zip(model.tasks, rollouts, strict=True)):
            obs_normalizer = state.weights.obs_scaling[index]
            goal_functions = state.goal_functions[index]
            replay.append(
                state.replay[index].add_rollout(task, rollout, obs_normalizer, goal_functions)
            )
            has_hindsight = self.get_hindsight_goal_count(task) > 0
            updates.append(update_value_normalizer(state, index, gammas[index], has_hindsight))
        normalizers, statistics = zip(*updates, strict=True)
        weights = state.weights._replace(value_scaling=normalizers)
        return state._replace(
            replay=tuple(replay), weights=weights, off_policy_statistics=statistics
        )

    def _sample_batch(
        self,
        model: Model,
        state: State,
        config: TdTargetConfig,
        task_index: int,
        random_source: RandomSource,
    ) -> tuple[TdBatch, Array]:
        """Return one task's batches for a block, and their transition IDs."""
        task = model.tasks[task_index]
        spec = SampleSpec(
            task=task,
            shape=(UPDATES_PER_BLOCK, self._get_rows_per_task(model)),
            gamma=config.gamma[task_index],
            n_steps=config.n_steps[task_index],
            max_n_steps=(self.n_steps or DEFAULT_MAX_N_STEPS) if self.uses_bootstrapping else 1,
            stops_before_exploration=model.architecture.is_greedy,
            prefers_recent=self.adapts_horizon,
            priority_exponent=state.hyperparameters.get("priorities", 0),
            rarity_exponent=state.hyperparameters.get("rarity", 0),
            hindsight_goal_count=self.get_hindsight_goal_count(task),
            goal_functions=state.goal_functions[task_index],
            multipliers=state.get_multipliers(task_index),
        )
        sample = state.replay[task_index].sample_batch(random_source, spec)
        steps = sample.transitions
        # With values V = mean + std * z, this is the reward in the TD equation for z.
        mean, std, _ = state.weights.value_scaling[task_index]
        reward = (steps.reward - (1 - steps.discount) * mean) / std
        if self._has_exploration_bonus(model, state, task_index):
            reward = _add_exploration_bonus(state, task_index, spec, reward, steps.next_obs)
        noise = random_source.draw_normal((*spec.shape, len(task.is_action_bounded)))
        batch = TdBatch(steps._replace(reward=reward), sample.importance_weights, noise)
        return batch, sample.transition_ids


def _add_exploration_bonus(
    state: State, task_index: int, spec: SampleSpec, normalized_reward: Array, next_obs: Array
) -> Array:
    bonus_scale = compute_bonus_scale(state, task_index)
    if is_host_zero(bonus_scale):
        return normalized_reward
    # A constant reward is sqrt(1 - gamma) for each step, in the critics' units.
    bonus_scale = (bonus_scale * spec.n_steps * (1 - spec.gamma) ** 0.5).astype(np.float32)
    novelty = compute_novelty(spec.task, state.weights.obs_scaling[task_index], next_obs)
    return normalized_reward + bonus_scale * novelty
