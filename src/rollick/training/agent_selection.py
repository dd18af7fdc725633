"""Chooses the agent and its unspecified settings."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rollick.agents.base import Agent
from rollick.agents.data_parallel import set_cpu_device_count
from rollick.agents.dqn import DQN
from rollick.agents.fqi import FQI
from rollick.agents.ppo import A2C, PPO
from rollick.agents.sac import SAC
from rollick.agents.td3 import DDPG, TD3
from rollick.errors import Error
from rollick.networks.model import Architecture
from rollick.settings import Settings
from rollick.spaces.task_spec import TaskSpec

AGENTS: dict[str, type[Agent]] = {
    agent_class.__name__.lower(): agent_class
    for agent_class in (PPO, A2C, SAC, TD3, DDPG, DQN, FQI)
}
EFFORTS = "normal", "high"


class AgentOverrides(NamedTuple):
    """An agent as the command line specifies it: settings, with or without an algorithm's name."""

    name: str | None
    settings: Mapping[str, Any]


def create_agent_selector(
    agent: Agent | AgentOverrides | None,
    is_offline: bool,
    pretrained: Architecture | None,
    effort: str = "normal",
) -> Callable[[tuple[TaskSpec, ...]], Agent]:
    """Return a function from the run's tasks to its agent.

    Args:
        agent: The user's `agent` argument.
        is_offline: Whether the run learns from datasets.
        pretrained: The architecture of any trained layers. Unspecified settings follow it.
        effort: One of `EFFORTS`, which the agent applies to itself.

    Raises:
        Error: If `agent` is not an agent, or names none.
    """
    inferred = _infer_settings(pretrained) if pretrained else {}
    if isinstance(agent, Agent):
        unset = {name: value for name, value in inferred.items() if getattr(agent, name, 0) is None}
        completed_agent = dataclasses.replace(agent, **unset) if unset else agent
        return lambda _: completed_agent.apply_effort(effort)
    if not isinstance(agent, AgentOverrides | None):
        raise Error(f"agent must be a configuration such as rollick.PPO(), not {agent!r:.100}.")
    name, settings = agent or (None, {})
    if name is not None:
        if name.lower() not in AGENTS:
            raise Error(f"There is no agent {name!r}. Choose from {', '.join(AGENTS)}.")
        agent_class = AGENTS[name.lower()]
    elif is_offline:
        agent_class = FQI
    elif pretrained:
        agent_class = _infer_agent_class(pretrained)
    else:
        return lambda tasks: _select_default_agent_class(tasks, settings, effort)(
            **settings
        ).apply_effort(effort)
    field_names = {field.name for field in dataclasses.fields(agent_class)}
    applicable = {name: value for name, value in inferred.items() if name in field_names}
    configured_agent = agent_class(**applicable | dict(settings))
    return lambda _: configured_agent.apply_effort(effort)


def reserve_cpu_devices(agent: Agent | AgentOverrides | None) -> None:
    """Apply `learners` before a JAX environment starts the backend, as an `Agent` does itself."""
    if isinstance(agent, AgentOverrides) and (learners := agent.settings.get("learners")):
        set_cpu_device_count(learners if type(learners) is int else 1)


def get_agent_name(agent: Settings) -> str:
    """Return the agent's key in AGENTS, or the qualified name of a user's class."""
    agent_class = type(agent)
    names = (name for name, built_in in AGENTS.items() if built_in is agent_class)
    return next(names, f"{agent_class.__module__}.{agent_class.__qualname__}")


def _select_default_agent_class(
    tasks: tuple[TaskSpec, ...], settings: Mapping[str, Any], effort: str
) -> type[Agent]:
    if settings.get("memory"):
        return PPO
    if any(task.goals for task in tasks):
        return SAC if any(task.is_action_bounded for task in tasks) else DQN
    if effort == "high" and not any(task.is_action_bounded for task in tasks):
        return DQN  # no task has a continuous action dimension
    return PPO if any(task.discrete_action_sizes for task in tasks) else SAC


def _infer_agent_class(architecture: Architecture) -> type[Agent]:
    if architecture.has_q_critics:
        return SAC if architecture.critic_count == 2 else DDPG
    return DQN if architecture.is_greedy else PPO


def _infer_settings(architecture: Architecture) -> dict[str, Any]:
    settings: dict[str, Any] = {"width": architecture.actor_width, "depth": architecture.depth}
    if architecture.actor_activation == architecture.critic_activation:
        settings["activation"] = architecture.actor_activation
    if architecture.trunk.action_encoder:
        settings["scorer"] = architecture.trunk.action_encoder.kind
    if architecture.is_greedy:
        return settings | {"dueling": bool(architecture.critic_count)}
    if architecture.has_q_critics:
        return settings | {"critics": architecture.critic_count}
    settings["activation"] = architecture.actor_activation
    return settings | {"memory": architecture.trunk.recurrent_cell or False}
