"""Trains a dispatcher with the engine's agents."""

import collections
import dataclasses
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import rollick
from rollick import Error, Policy, Progress, Run
from rollick.agents.base import Agent
from rollick.agents.off_policy import OnlineOffPolicyAgent
from rollick.files import to_path
from rollick.problems.grid.dispatcher import DISPATCHER_FILE, Dispatcher
from rollick.problems.grid.environment import ActionTransform, DispatchEnv
from rollick.problems.grid.problem import Problem
from rollick.training.agent_selection import AgentOverrides, create_agent_selector
from rollick.training.stopping import StopConditions

DEFAULT_STEPS, DEFAULT_SECONDS = 100_000, 600
# A simulation costs more than a gradient update.
OFF_POLICY_DEFAULTS = {"updates_per_step": 0.5, "width": 128}
ENSEMBLE_SIZE = 5
SNAPSHOT_STEP_RATIO = 1.1  # between the step counts of consecutive ensemble members


class TrainedDispatcher(NamedTuple):
    """The result of `train`."""

    dispatcher: Dispatcher
    run: Run


def train(
    problem: Problem,
    agent: Agent | AgentOverrides | None = None,
    *,
    steps: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    on_progress: Callable[[Progress], object] | None = None,
) -> TrainedDispatcher:
    """Train a dispatcher, whose policy is an ensemble of the last five snapshots.

    Without `steps` or `seconds`, training stops after 100,000 steps or 10 minutes.

    Args:
        problem: The dispatch problem.
        agent: An agent for continuous actions. Defaults to SAC. `gamma` defaults to 0.
        steps: The maximum number of load patterns.
        seconds: The maximum training time.
        seed: The random seed.
        out: The run directory. Its dispatcher file is updated during training, so that it
            survives an interruption.
        on_progress: Called with each progress report.

    Returns:
        A named tuple of the `dispatcher` and the training `run`.

    Raises:
        Error: If an argument is invalid, or `out` already contains a dispatcher.
    """
    if not isinstance(problem, Problem):
        raise Error(
            f"problem must be a grid.Problem, built from a Simulator, not {problem!r:.100}."
        )
    dispatcher_path = None if out is None else to_path(out) / DISPATCHER_FILE
    if dispatcher_path and dispatcher_path.exists():
        raise Error(
            f"Cannot use the directory {dispatcher_path.parent}: it already contains a dispatcher. "
            "Choose another."
        )
    # Validate the budget and the agent before the slow search for the reference dispatch.
    StopConditions.from_arguments(steps, seconds, None, None)
    agent = _resolve_agent(agent)
    action_transform = ActionTransform.from_problem(problem)
    snapshots, next_snapshot_step = collections.deque[Policy](maxlen=ENSEMBLE_SIZE), 0.0

    def add_snapshot(policy: Policy) -> Dispatcher:
        snapshots.append(policy)
        dispatcher = Dispatcher(problem, action_transform, rollick.ensemble(snapshots))
        if dispatcher_path:
            dispatcher.save(dispatcher_path)
        return dispatcher

    def handle_progress(progress: Progress) -> None:
        nonlocal next_snapshot_step
        if progress.steps >= next_snapshot_step:
            next_snapshot_step = SNAPSHOT_STEP_RATIO * progress.steps
            add_snapshot(progress.policy)
        if on_progress:
            on_progress(progress)

    env, budget = DispatchEnv(problem, action_transform), resolve_budget(steps, seconds)
    run = rollick.train(env, agent, **budget, seed=seed, out=out, on_progress=handle_progress)
    return TrainedDispatcher(add_snapshot(Policy(run.last.data._replace(stochastic=False))), run)


def resolve_budget(steps: int | None, seconds: float | None) -> dict[str, Any]:
    """Return `steps` and `seconds` as keyword arguments, with the defaults if both are None."""
    if steps is None and seconds is None:
        steps, seconds = DEFAULT_STEPS, DEFAULT_SECONDS
    return {"steps": steps, "seconds": seconds}


def _resolve_agent(agent: Agent | AgentOverrides | None) -> Agent:
    agent = agent or AgentOverrides(None, {})
    if isinstance(agent, AgentOverrides):
        agent = agent._replace(name=agent.name or "sac")
    selected = create_agent_selector(agent, False, None)(())
    if getattr(selected, "memory", False):
        selected.raise_unsupported("use memory in a dispatch, which is a single step. Omit it.")
    defaults: dict[str, Any] = {"gamma": 0}
    if isinstance(selected, OnlineOffPolicyAgent):
        defaults |= OFF_POLICY_DEFAULTS
    unset = {name: value for name, value in defaults.items() if getattr(selected, name) is None}
    return dataclasses.replace(selected, **unset)
