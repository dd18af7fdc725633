"""The agent protocol: frozen settings, with `init`, `learn` and `update` over one `State`."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn, Self, TypeVar

import jax
import numpy as np

from rollick.agents.data_parallel import MAX_LEARNERS, set_cpu_device_count
from rollick.agents.lagrangian import Lagrangian
from rollick.errors import Error, validate_number
from rollick.networks.encoders import traced
from rollick.networks.encoders.action import ACTION_ENCODER_WIDTH, LAYER_COUNTS, ActionEncoder
from rollick.networks.layers import create_normal_initializer
from rollick.networks.model import Model, Weights
from rollick.networks.normalization import RunningMeanVariance
from rollick.networks.observation_statistics import ObservationStatistics
from rollick.networks.trunk import Trunk
from rollick.replay.buffer import ReplayBuffer
from rollick.replay.random_source import JaxRandomSource, NumpyRandomSource, RandomSource
from rollick.settings import Settings, choice, setting
from rollick.spaces.goals import GoalFunctions
from rollick.spaces.task_spec import TaskSpec
from rollick.types import Array, Transition

Rollouts = tuple[Transition, ...]  # one for each task
Metrics = dict[str, Array]
Hyperparameters = dict[str, Array]  # by the name of the setting
LearnMethod = TypeVar("LearnMethod")

IMAGE_FEATURE_SIZE = 128
MAX_ROLLOUT_GROWTH = 16  # the factor by which equalizing tasks' rollouts may enlarge them
_SETTING_OWNERS = {
    "memory": "PPO and A2C, which learn from contiguous sequences",
    **dict.fromkeys(
        ("hindsight", "priorities", "rarity", "keep_best"),
        "off-policy agents, which have a replay buffer, such as DQN and SAC",
    ),
}

_trace_encoder = functools.lru_cache(maxsize=4)(traced.trace_encoder)


@jax.tree_util.register_static
class TaskGoalFunctions(tuple[GoalFunctions | None, ...]):
    """The goal functions of each task's environment. As a JAX tree, it has no leaves."""


class State(NamedTuple):
    """Everything that learning reads and changes, as a tree of arrays.

    Each tuple has one entry for each task.
    """

    weights: Weights  # all that a policy needs
    learner: Any  # optimizer states, target networks and other training variables
    obs_statistics: tuple[ObservationStatistics, ...]
    reward_statistics: tuple[RunningMeanVariance, ...]
    termination_counts: Array  # for each task, the terminations observed so far
    replay: tuple[ReplayBuffer, ...]
    seed: Array  # an integer on the host, and a JAX key on a device
    iteration_count: Array  # calls of `learn` so far
    goal_functions: TaskGoalFunctions
    pretrained_obs_statistics: tuple[ObservationStatistics, ...] = ()  # a warm start's, as a prior
    hyperparameters: Any = None  # settings as arrays, by name; not stored in checkpoints
    lagrangians: tuple[Lagrangian, ...] = ()  # empty without constraints
    reward_scaling: tuple[Any, ...] = ()  # PPO's `RewardScaling`
    off_policy_statistics: tuple[Any, ...] = ()  # an `OffPolicyStatistics` for each task

    @classmethod
    def first(
        cls,
        model: Model,
        weights: Weights,
        learner: Any,
        seed: int,
        replay: tuple[ReplayBuffer, ...] = (),
        hyperparameters: Hyperparameters | None = None,
    ) -> "State":
        """Create the initial state, with empty statistics.

        Args:
            model: Supplies the tasks.
            weights: The initial weights.
            learner: Any tree of arrays, such as an optimizer's state.
            seed: The run's seed.
            replay: A replay buffer for each task, for an off-policy agent.
            hyperparameters: The settings that `learn` reads as arrays, by name.
        """
        tasks = model.tasks
        return cls(
            weights=weights,
            learner=learner,
            obs_statistics=tuple(map(ObservationStatistics.create_empty, tasks)),
            reward_statistics=tuple(RunningMeanVariance.create_empty() for _ in tasks),
            termination_counts=np.zeros(len(tasks), np.int64),
            replay=replay,
            seed=np.array(seed, np.uint64),
            iteration_count=np.zeros((), np.int64),
            goal_functions=TaskGoalFunctions([None] * len(tasks)),
            hyperparameters=hyperparameters,
        )

    def observe(self, model: Model, rollouts: Rollouts) -> "State":
        """Count one iteration, and update the statistics, `weights.obs_scaling` and multipliers.

        Args:
            model: Supplies the tasks.
            rollouts: One rollout for each task, over [time, env].

        Returns:
            The updated state.
        """
        obs_statistics = tuple(
            statistics.add_rollout(task, rollout)
            for statistics, task, rollout in zip(
                self.obs_statistics, model.tasks, rollouts, strict=True
            )
        )
        merged_statistics = obs_statistics
        if self.pretrained_obs_statistics:
            merged_statistics = tuple(
                map(
                    ObservationStatistics.merge_with, obs_statistics, self.pretrained_obs_statistics
                )
            )
        obs_normalizers = tuple(
            statistics.update_normalizer(task, normalizer)
            for statistics, task, normalizer in zip(
                merged_statistics, model.tasks, self.weights.obs_scaling, strict=True
            )
        )
        xp = self.termination_counts.__array_namespace__()
        new_terminations = xp.stack([rollout.terminated.sum() for rollout in rollouts])
        reward_statistics = tuple(
            statistics.add_samples(rollout.reward.ravel())
            for statistics, rollout in zip(self.reward_statistics, rollouts, strict=True)
        )
        lagrangians = map(Lagrangian.add_rollout, self.lagrangians, rollouts, reward_statistics)
        return self._replace(
            weights=self.weights._replace(obs_scaling=obs_normalizers),
            obs_statistics=obs_statistics,
            reward_statistics=reward_statistics,
            termination_counts=self.termination_counts + new_terminations,
            iteration_count=self.iteration_count + 1,
            lagrangians=tuple(lagrangians),
        )

    def get_multipliers(self, task_index: int) -> Array | None:
        """Return a task's Lagrange multipliers as [cost], or None without constraints."""
        return self.lagrangians[task_index].multipliers if self.lagrangians else None

    def penalize_rollouts(self, rollouts: Rollouts) -> Rollouts:
        """Return `rollouts` with the rewards `reward - costs @ multipliers`, if constrained."""
        if not self.lagrangians:
            return rollouts
        return tuple(
            rollout._replace(reward=rollout.reward - rollout.costs @ lagrangian.multipliers)
            for lagrangian, rollout in zip(self.lagrangians, rollouts, strict=True)
        )

    def compute_penalized_reward_statistics(self, task_index: int) -> RunningMeanVariance:
        """Return a task's `reward_statistics`, adjusted for the current penalty on its costs."""
        rewards = self.reward_statistics[task_index]
        if not self.lagrangians:
            return rewards
        return self.lagrangians[task_index].penalize_statistics(rewards)

    def get_multiplier_metrics(self) -> Metrics:
        """Return each multiplier as "KEY_multiplier", plus "_INDEX" if there are several tasks."""
        metrics = {}
        for task_index, lagrangian in enumerate(self.lagrangians):
            suffix = f"_{task_index}" if len(self.lagrangians) > 1 else ""
            for (key, _), multiplier in zip(lagrangian.limits, lagrangian.multipliers, strict=True):
                metrics[f"{key}_multiplier{suffix}"] = multiplier
        return metrics

    @property
    def step_count(self) -> Array:
        """The environment steps of one task that have been observed, as a float."""
        return self.obs_statistics[0].sample_count

    @property
    def schedule_step(self) -> Array:
        """`step_count`, plus the steps that a warm start counts as."""
        if not self.pretrained_obs_statistics:
            return self.step_count
        return self.step_count + self.pretrained_obs_statistics[0].sample_count

    def rng(self) -> np.random.Generator:
        """Return this iteration's NumPy generator, which depends only on the state."""
        return np.random.default_rng([int(self.seed), int(self.iteration_count)])

    def create_random_source(self) -> RandomSource:
        """Return this iteration's random source: `rng()`, or JAX's if `seed` is a JAX key."""
        if isinstance(self.seed, jax.Array):
            return JaxRandomSource(jax.random.fold_in(self.seed, self.iteration_count))
        return NumpyRandomSource(self.rng())

    def replace_hyperparameters(self, **values: Any) -> "State":
        """Return a state with other hyperparameters. Learning from it compiles nothing new.

        Args:
            **values: By the name of the setting, a number or, for `gamma`, one for each task.
                Their ranges are not checked.

        Raises:
            Error: If a name is not in `hyperparameters`.
        """
        hyperparameters = dict(self.hyperparameters or {})
        for name, value in values.items():
            if name not in hyperparameters:
                raise Error(
                    f"The setting {name!r:.100} cannot change during this run. "
                    f"Those that can are: {', '.join(sorted(hyperparameters)) or 'none'}."
                )
            previous = hyperparameters[name]
            hyperparameters[name] = np.full(previous.shape, value, previous.dtype)
        return self._replace(hyperparameters=hyperparameters)


def _get_unit_noise_scales(task: TaskSpec) -> tuple[float, ...]:
    return (1,)


class Collection(NamedTuple):
    """How rollouts are collected for an agent.

    The entries of `noise_repeat_counts` and `get_noise_scales(task)` are assigned to the parallel
    environments cyclically. `draw_noise_scale(step_count, rng, row_count)` returns a factor on
    newly drawn exploration noise, which broadcasts to [row_count, 1].
    """

    copies: int  # the default number of parallel environments
    steps: int  # in one rollout, over all environments
    length_multiple: int = 1  # a rollout's length in time is a multiple of this
    allows_overlap: bool = False  # the next rollout may be collected while learning from this one
    noise_repeat_counts: tuple[int, ...] = (1,)  # steps for which exploration noise is repeated
    get_noise_scales: Callable[[TaskSpec], tuple[float, ...]] = _get_unit_noise_scales
    draw_noise_scale: Callable[[int, np.random.Generator, int], Array] | None = None
    dataset_size: int | None = None  # the default step budget, if learning is in `fit_dataset`

    def get_rollout_length(self, env_count: int) -> int:
        """Return the time steps in a rollout of `env_count` parallel environments."""
        return math.ceil(self.steps / (env_count * self.length_multiple)) * self.length_multiple

    def equalize_rollout_sizes(self, env_counts: Sequence[int]) -> "Collection":
        """Round `steps` up, so that tasks with these `env_counts` get rollouts of equal size.

        Raises:
            Error: If rollouts would grow by more than a factor of `MAX_ROLLOUT_GROWTH`.
        """
        common_multiple = math.lcm(*env_counts)
        steps = self.get_rollout_length(common_multiple) * common_multiple
        default_steps = max(self.get_rollout_length(count) * count for count in env_counts)
        if steps > MAX_ROLLOUT_GROWTH * default_steps:
            raise Error(
                f"Tasks with {sorted(set(env_counts))} parallel environments need rollouts of "
                f"{steps:,} steps to get equal shares, over the limit of "
                f"{MAX_ROLLOUT_GROWTH * default_steps:,}. Give them the same number, with envs or "
                "in the vector environments."
            )
        return self._replace(steps=steps)


def traceable(learn: LearnMethod) -> LearnMethod:
    """Mark a `learn` method that JAX can trace, so that it may run inside a compiled loop.

    Args:
        learn: A method that neither calls `state.rng()` nor branches on the value of an array.

    Returns:
        The same method.
    """
    vars(learn)["traceable"] = True
    return learn


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent(Settings, abc.ABC):
    """The base class of every agent. Its fields are settings; all that changes is in a `State`."""

    setting_owners = _SETTING_OWNERS
    accepts_schedules = True  # a run applies them, and gives the agent only numbers
    exploration_settings: ClassVar[tuple[str, ...]] = ()  # read only by `draw_noise_scale`

    gamma: float | tuple[float, ...] | None = None  # the discount factor, or one for each task
    torso: Callable[[int, Array], Any] | None = None  # a custom encoder: (inputs, key) to a module
    scorer: str | None = choice(None, *LAYER_COUNTS)  # an encoder that all actions share
    learners: int = setting(1, 1, MAX_LEARNERS, whole=True)  # devices for data-parallel updates

    def __post_init__(self) -> None:
        super().__post_init__()
        set_cpu_device_count(self.learners)
        if isinstance(self.gamma, list):  # settings must be hashable
            object.__setattr__(self, "gamma", tuple(self.gamma))
        if self.gamma is not None and not self._convert_schedule("gamma", 0, 1):
            for gamma in self.gamma if isinstance(self.gamma, tuple) else [self.gamma]:
                validate_number("gamma", gamma, 0, 1)
        # A module instance is callable too, but it is a tree of arrays and not a leaf.
        if self.torso is not None and not (
            callable(self.torso) and jax.tree_util.all_leaves([self.torso])
        ):
            raise Error(f"torso must be a function of (inputs, key), not {self.torso!r:.100}.")

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        set_cpu_device_count(self.learners)  # unpickling on a worker skips __post_init__

    @property
    @abc.abstractmethod
    def collection(self) -> Collection:
        """The number of parallel environments, the rollout size and the exploration noise."""

    @abc.abstractmethod
    def model(self, tasks: tuple[TaskSpec, ...]) -> Model:
        """Return the networks for `tasks`. The agent acts through `Model.act`.

        Raises:
            Error: If the agent does not support the spaces of a task.
        """

    @abc.abstractmethod
    def init(self, model: Model, blank: Rollouts, seed: int) -> State:
        """Create the initial state.

        Args:
            model: The result of `model`.
            blank: For each task, an example rollout of zeros with the shapes of the real ones.
            seed: The run's seed.
        """

    @abc.abstractmethod
    def learn(self, model: Model, state: State, rollouts: Rollouts) -> tuple[State, Metrics]:
        """Run one training iteration.

        Args:
            model: The result of `model`.
            state: The current state. It must remain valid for learning from `rollouts` again.
            rollouts: One rollout for each task, over [time, env].

        Returns:
            The next state, and scalar metrics by name.
        """

    @abc.abstractmethod
    def update(self, model: Model, weights: Weights, learner: Any, data: Any) -> Any:
        """Take a block of gradient steps. This is the part of `learn` that is compiled.

        Args:
            model: The result of `model`; a compile-time constant.
            weights: The current weights.
            learner: The current `State.learner`.
            data: Any tree of arrays that `learn` passes.

        Returns:
            Any tree of arrays that `learn` expects.
        """

    def apply_effort(self, effort: str) -> Self:
        """Return the agent to use for the run's `effort`. By default, `effort` changes nothing."""
        return self

    def resolve_settings(self, model: Model, state: State) -> dict[str, Any]:
        """Return the values in use at `state`, by name, for a run's record of settings of None."""
        architecture = model.architecture
        is_uniform = architecture.actor_activation == architecture.critic_activation
        return {
            "width": architecture.actor_width,
            "depth": architecture.depth,
            "activation": architecture.actor_activation if is_uniform else None,
            **(state.hyperparameters or {}),
        }

    def apply_constraints(self, state: State, limits: Sequence[Mapping[str, float]]) -> State:
        """Return the initial `state` with Lagrange multipliers, which `State.observe` updates.

        Args:
            state: The result of `init`.
            limits: For each task, the limit on each cost, in the order of `Transition.costs`.

        Raises:
            Error: If there are limits, and the agent learns only after it has collected.
        """
        if not any(limits):
            return state
        if self.collection.dataset_size is not None:
            self.raise_unsupported(
                f"learn under constraints={dict(limits[0])!r:.200}, since it never acts with the "
                "policy that it learns. Use DQN, PPO, A2C, SAC or TD3."
            )
        return state._replace(lagrangians=tuple(map(Lagrangian.from_limits, limits)))

    def load_weights(self, model: Model, state: State, weights: Weights) -> State:
        """Return the initial `state` with pretrained `weights`.

        An agent with target networks overrides this method to set them from `weights` too.
        """
        return state._replace(weights=weights)

    def get_policy_weights(self, model: Model, state: State) -> Weights:
        """Return the weights for a `Policy`. They act as `state.weights` do.

        An agent whose critics also learn an exploration bonus overrides this method, to exclude
        the bonus from `policy.value`.
        """
        return state.weights

    def fit_dataset(self, model: Model, state: State) -> Iterator[tuple[State, Metrics]]:
        """Yield the iterations that follow collection. A resumed run restarts from before them."""
        return iter(())

    def precompile_update(self, model: Model, blank: Rollouts) -> None:
        """Compile `update` before real data arrives, by learning from the example rollouts."""
        self.learn(model, self.init(model, blank, 0), blank)

    def gamma_for(self, task: int) -> float | None:
        """Return the discount factor that is set for the task with index `task`, or None."""
        return self.gamma[task] if isinstance(self.gamma, tuple) else self.gamma

    def trunk(self, tasks: tuple[TaskSpec, ...]) -> Trunk:
        """Return the encoder for `tasks`: the `scorer` or `torso` if set, or else one for images.

        Raises:
            Error: If `scorer` is combined with `torso` or `memory`, or if a `torso` would get
                observations of different sizes.
        """
        if self.scorer:
            if self.torso or getattr(self, "memory", False):
                self.raise_unsupported("use a scorer beside a torso or memory. Leave one out.")
            layer_count = LAYER_COUNTS[self.scorer]
            return Trunk(
                action_encoder=ActionEncoder(self.scorer, ACTION_ENCODER_WIDTH, layer_count)
            )
        if self.torso:
            obs_sizes = sorted({task.one_hot_obs_size for task in tasks})
            if len(obs_sizes) > 1:
                self.raise_unsupported(
                    f"share a torso among observations of different sizes, {obs_sizes}. "
                    "Leave it out."
                )
            encoder, _ = _trace_encoder(self.torso, obs_sizes[0], 0)
            return Trunk(traced_encoder=encoder)
        return Trunk(image_feature_size=IMAGE_FEATURE_SIZE * any(task.images for task in tasks))

    def first_weights(self, model: Model, seed: int) -> Weights:
        """Return randomly initialized weights for `model`, which depend only on `seed`.

        Raises:
            Error: If the operations of `torso` depend on its key.
        """
        weights = model.init(create_normal_initializer(np.random.default_rng(seed)))
        if not self.torso:
            return weights
        obs_size = model.tasks[0].one_hot_obs_size
        encoder, encoder_weights = _trace_encoder(self.torso, obs_size, seed % 2**32)
        if encoder != model.architecture.trunk.traced_encoder:
            raise Error(
                "The torso's operations change with its key. Use the key only to initialize "
                "weights."
            )
        return weights._replace(trunk=weights.trunk._replace(traced_encoder=encoder_weights))

    def raise_unsupported(self, description: str) -> NoReturn:
        """Raise an `Error` with the message "<agent> cannot <description>"."""
        raise Error(f"{type(self).__name__} cannot {description}")


def compute_explained_variance(residual_variance: Array, target_variance: Array) -> Array:
    """Return the fraction of its targets' variance that a critic explains, clipped to [-1, 1]."""
    return (1 - residual_variance / target_variance.clip(min=1e-30)).clip(min=-1)
