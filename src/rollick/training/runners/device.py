"""The runner that steps JAX environments and learns in one compiled loop, for many seeds."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from rollick.agents.base import Agent, Hyperparameters, Metrics, State, TaskGoalFunctions
from rollick.backend import compile_function
from rollick.collection.collector import add_exploration_flags
from rollick.collection.device import DeviceCollector, RolloutInputs
from rollick.collection.validation import validate_finite_weights
from rollick.compiled.rollout import CompiledRollout, EnvBatchState, RolloutOutput
from rollick.networks.model import Model
from rollick.training.callbacks import CommandLog
from rollick.training.online_run import OnlineRun
from rollick.training.runners.host import HostRunner
from rollick.types import Array

MAX_STEPS_PER_CALL = 2**14
MAX_ROLLOUT_BYTES_PER_CALL = 2**23
# Collection and learning compile separately, and in parallel, in half the time that the fused loop
# takes. A single seed begins that way, and switches once the overhead of the separate calls has
# cost about as much as compiling the loop.
UNFUSED_ITERATION_COUNT = 512
CALLS_PER_DOUBLING = 8  # of the iteration count, so that a short run is still evaluated often


class CallPlan(NamedTuple):
    """Seeds with equal plans share one vectorized call."""

    first_iteration: int
    iteration_count: int
    model: Model
    may_evaluate: bool  # whether the call ends at a scheduled boundary
    is_cut_by_budget: bool
    scheduled_names: tuple[str, ...]  # of hyperparameters
    env_structure: Any  # it depends on the attributes that callbacks have set


class LoopState(NamedTuple):
    """One seed's carry in the compiled loop. Lists have an entry for each task."""

    agent_state: State
    env_batches: list[EnvBatchState]
    metrics: Metrics
    outputs: list[RolloutOutput]


class DeviceRunner(HostRunner):
    """Runs the iterations of a traceable agent in a `fori_loop`, with `vmap` over seeds.

    A seed's results depend neither on how iterations are divided among calls, nor on which other
    seeds share a call. Iterations that are not compiled into the loop are `HostRunner`'s.
    """

    def __init__(self, example_run: OnlineRun, seed_batch_size: int | None = None):
        """`seed_batch_size` is the width of the `vmap`, or None for a run with a single seed."""
        super().__init__()
        self._batch_size = seed_batch_size or 1
        # Seeds share the compilation of the loop, but each would pay for its own separate calls.
        self._first_fused_iteration = 0 if seed_batch_size else UNFUSED_ITERATION_COUNT
        collectors = _get_collectors(example_run)
        self._steps_per_iteration = sum(collector.steps_per_rollout for collector in collectors)
        fields = jax.tree.leaves(example_run.create_example_rollouts())
        self._max_iterations_per_call = _round_down_to_power_of_two(
            min(
                MAX_STEPS_PER_CALL // self._steps_per_iteration,
                MAX_ROLLOUT_BYTES_PER_CALL // sum(field.nbytes for field in fields),
            )
        )

    @staticmethod
    def supports_run(run: OnlineRun) -> bool:
        is_traceable = getattr(run.agent.learn, "traceable", False) and run.agent.learners == 1
        return is_traceable and all(isinstance(t.collector, DeviceCollector) for t in run.tasks)

    def run_iterations(self, runs: Sequence[OnlineRun]) -> Sequence[OnlineRun]:
        if unfused_runs := [
            run
            for run in runs
            if run.is_resuming or run.state.iteration_count < self._first_fused_iteration
        ]:
            return super().run_iterations(unfused_runs)
        plans = {}
        for run in runs:
            with run.record_failure():
                run.evaluate_pretrained_policy()
            plans[run] = self._plan_call(run)
            if not (plans[run].iteration_count or run.stop_reason):
                run.stop_reason = run.get_budget_stop_reason()
        if stopped_runs := [run for run in runs if run.stop_reason]:
            return stopped_runs
        # Resumed seeds may be at different iterations. The earliest go first, and so catch up.
        plan = min(plans.values(), key=operator.attrgetter("first_iteration"))
        batch = [run for run in runs if plans[run] == plan]
        for run, loop_state in zip(batch, self._call_loop(batch, plan), strict=True):
            with run.record_failure():
                _apply_loop_state(run, loop_state, plan)
        return batch

    def _plan_call(self, run: OnlineRun) -> CallPlan:
        # Boundaries depend on the iteration count alone, so a resumed run has the same ones.
        first_iteration = int(run.state.iteration_count)
        stride = min(
            self._max_iterations_per_call,
            _round_down_to_power_of_two(first_iteration // CALLS_PER_DOUBLING),
        )
        count_to_boundary = stride - first_iteration % stride
        frozen_count = max(0, run.frozen_step_count - run.step_count) // self._steps_per_iteration
        budget_count = min(
            collector.count_remaining_rollouts(
                task.collection_budget.max_steps, task.collection_budget.deadline
            )
            for task, collector in zip(run.tasks, _get_collectors(run), strict=True)
        )
        full_count = min(count_to_boundary, frozen_count or count_to_boundary)
        count = max(0, int(min(full_count, budget_count)))
        model = run.get_model_at(run.step_count + self._steps_per_iteration)
        return CallPlan(
            first_iteration,
            count,
            model,
            may_evaluate=count == count_to_boundary,
            is_cut_by_budget=count < full_count,
            scheduled_names=tuple(sorted(run.variable_settings.schedules)),
            env_structure=jax.tree.structure([each.env_batch for each in _get_collectors(run)]),
        )

    def _call_loop(self, runs: Sequence[OnlineRun], plan: CallPlan) -> list[LoopState]:
        arguments = [self._create_arguments(run, plan) for run in runs]
        loop = self._compile_loop(runs[0], plan)
        if self._batch_size == 1:
            return [jax.device_get(loop(plan.iteration_count, *arguments[0]))]
        # The batch is always full, so that it compiles once and a seed's rounding never varies.
        arguments += arguments[:1] * (self._batch_size - len(runs))
        stacked = jax.tree.map(lambda *leaves: np.array(leaves), *arguments)
        leaves, structure = jax.tree.flatten(jax.device_get(loop(plan.iteration_count, *stacked)))
        return [
            jax.tree.unflatten(structure, [np.array(leaf[index]) for leaf in leaves])
            for index in range(len(runs))
        ]

    def _create_arguments(self, run: OnlineRun, plan: CallPlan) -> tuple[Any, ...]:
        collectors, capacity = _get_collectors(run), self._max_iterations_per_call
        return (
            _remove_host_fields(run.state),
            [collector.env_batch for collector in collectors],
            [collector.draw_inputs(plan.iteration_count, capacity) for collector in collectors],
            self._compute_hyperparameters(run),
        )

    def _compute_hyperparameters(self, run: OnlineRun) -> Hyperparameters:
        """Return the scheduled hyperparameters of the next iterations, as [iteration, ...]."""
        if not (schedules := run.variable_settings.schedules):
            return {}
        indices = range(1, self._max_iterations_per_call + 1)
        step_counts = [run.step_count + index * self._steps_per_iteration for index in indices]
        return {
            name: np.array(
                [
                    np.full_like(value, schedules[name].compute_value(step_count))
                    for step_count in step_counts
                ]
            )
            for name, value in (run.state.hyperparameters or {}).items()
            if name in schedules
        }

    def _compile_loop(self, run: OnlineRun, plan: CallPlan) -> Any:
        collectors, is_vectorized = _get_collectors(run), self._batch_size > 1
        constants = run.agent, plan.model, tuple(each.compiled_rollout for each in collectors)
        optimize_for_throughput = plan.first_iteration >= UNFUSED_ITERATION_COUNT

        def run_loop(iteration_count: Array, *arguments: Any) -> LoopState:
            loop = functools.partial(_run_loop, *constants, iteration_count)
            return (jax.vmap(loop) if is_vectorized else loop)(*arguments)

        return collectors[0].env_handle.get_or_compile(
            (*constants, is_vectorized, optimize_for_throughput),
            lambda: compile_function(run_loop, optimize_for_throughput),
        )


def _run_loop(
    agent: Agent,
    model: Model,
    compiled_rollouts: tuple[CompiledRollout, ...],
    iteration_count: Array,
    agent_state: State,
    env_batches: list[EnvBatchState],
    inputs: list[RolloutInputs],
    scheduled_hyperparameters: Hyperparameters,
) -> LoopState:
    """Run `iteration_count` iterations of one seed. `outputs` gains a leading iteration axis."""

    @jax.jit  # so that it is traced once, for both its shapes and the loop
    def run_iteration(
        state: State, env_batches: list[EnvBatchState], inputs: list[RolloutInputs]
    ) -> LoopState:
        next_env_batches, outputs, rollouts = [], [], []
        for index, compiled_rollout in enumerate(compiled_rollouts):
            actor_weights = state.weights.select_task(index).actor_weights
            env_batch, output = compiled_rollout.run(
                (actor_weights,), env_batches[index], *inputs[index]
            )
            next_env_batches.append(env_batch)
            outputs.append(output)
            rollouts.append(
                add_exploration_flags(model, compiled_rollout.to_transition(output, index))
            )
        state, metrics = agent.learn(model, state, tuple(rollouts))
        return LoopState(state, next_env_batches, metrics, outputs)

    def get_inputs(index: Array) -> list[RolloutInputs]:
        return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, index, 0, False), inputs)

    def run_loop_body(index: Array, carry: LoopState) -> LoopState:
        state = carry.agent_state
        if scheduled := {name: rows[index] for name, rows in scheduled_hyperparameters.items()}:
            state = state._replace(hyperparameters=state.hyperparameters | scheduled)
        latest = run_iteration(state, carry.env_batches, get_inputs(index))
        write_row = functools.partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
        return latest._replace(outputs=jax.tree.map(write_row, carry.outputs, latest.outputs))

    shapes = jax.eval_shape(run_iteration, agent_state, env_batches, get_inputs(0))
    capacity = len(inputs[0].noise)
    outputs = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), shapes.outputs)
    initial = LoopState(
        agent_state, env_batches, jax.tree.map(jnp.zeros_like, shapes.metrics), outputs
    )
    return jax.lax.fori_loop(0, iteration_count, run_loop_body, initial)


def _apply_loop_state(run: OnlineRun, loop_state: LoopState, plan: CallPlan) -> None:
    outputs = jax.tree.map(lambda field: field[: plan.iteration_count], loop_state.outputs)
    run.map_tasks(
        lambda task, env_batch, output: task.collector.record_rollouts(env_batch, output),
        loop_state.env_batches,
        outputs,
    )
    state = jax.tree.map(
        lambda new, old: np.asarray(new, old.dtype),
        loop_state.agent_state,
        _remove_host_fields(run.state),
    )
    validate_finite_weights(state.weights)
    state = state._replace(seed=run.state.seed, goal_functions=run.state.goal_functions)
    run.apply_update(state, loop_state.metrics)
    run.take_snapshot([None] * len(run.tasks), plan.may_evaluate)
    if plan.is_cut_by_budget:  # a longer run has no callbacks here, so neither has a resumed one
        run.command_log = CommandLog(replaces_callbacks=True, is_closed=True)
    run.save_checkpoint_if_due()
    run.record_losses()


def _remove_host_fields(state: State) -> State:
    """A traceable `learn` uses neither of these fields, which JAX could not represent."""
    return state._replace(seed=None, goal_functions=TaskGoalFunctions())


def _get_collectors(run: OnlineRun) -> list[DeviceCollector]:
    return [cast(DeviceCollector, task.collector) for task in run.tasks]


def _round_down_to_power_of_two(value: int) -> int:
    return 1 << max(0, value.bit_length() - 1)
