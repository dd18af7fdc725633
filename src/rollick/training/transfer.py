"""Initializes a run from a trained policy: from its shared layers, or from all of it."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rollick.agents.base import Agent, State
from rollick.errors import Error, validate_number
from rollick.networks.layers import Network, create_normal_initializer
from rollick.networks.model import Architecture, Model, Weights, get_shared_layers
from rollick.networks.observation_statistics import ObservationStatistics
from rollick.policy import MultiTaskPolicy, Policy, resolve_policy
from rollick.settings import coerce_to_int
from rollick.spaces.encoding import ObservationEncoding
from rollick.spaces.matching import validate_same_spaces
from rollick.training.agent_selection import AgentOverrides
from rollick.training.results import Run
from rollick.training.task_sources import TaskSource

# A trained policy needs the lower learning rate and exploration of a run at this step count.
WARM_START_SCHEDULE_STEPS = 100_000

PolicySource = Policy | Run | str | os.PathLike[str]


class PretrainedWeights(NamedTuple):
    policy: Policy
    is_warm_start: bool  # all weights are taken, not only the shared layers
    frozen_step_count: int = 0  # during which the shared layers are not updated

    @classmethod
    def from_arguments(
        cls, transfer: PolicySource | None, warm_start: PolicySource | None, freeze: Any
    ) -> "PretrainedWeights | None":
        """Validate these arguments of `train`, and load the policy that they name, if any."""
        validate_number("freeze", freeze := coerce_to_int(freeze), 0, integer=True)
        if transfer is not None and warm_start is not None:
            raise Error("Give transfer for the shared layers or warm_start for all, but not both.")
        if (source := warm_start if transfer is None else transfer) is None:
            if freeze:
                raise Error("freeze is for trained layers. Give transfer too, or leave it out.")
            return None
        policy = source.policy if isinstance(source, Run) else resolve_policy(source)
        if isinstance(policy, MultiTaskPolicy):
            if transfer is None:
                raise Error(
                    "warm_start takes one task's policy, such as RUN/task-0 or policy.task(0). "
                    "To continue with all the tasks, use resume."
                )
            policy = policy.task(policy.latest_task_index)
        if policy.data.ensemble_members:
            raise Error("An ensemble has no single set of layers to start from. Give one member.")
        return cls(policy, transfer is None, int(freeze))

    @property
    def architecture(self) -> Architecture:
        return self.policy.data.model.architecture

    @property
    def schedule_offset_steps(self) -> int:
        return WARM_START_SCHEDULE_STEPS if self.is_warm_start else 0

    def initialize_state(
        self, agent: Agent, model: Model, state: State, sources: Sequence[TaskSource]
    ) -> State:
        """Return the initial `state` with the trained layers in place of its random ones.

        Raises:
            Error: If the trained layers do not fit `model` or the tasks' spaces.
        """
        self._validate_compatibility(model, sources)
        initial, trained = state.weights, jax.device_get(self.policy.data.weights)
        if self.is_warm_start:
            weights = _repeat_for_tasks(trained, len(model.tasks))
            initializer = create_normal_initializer(np.random.default_rng(0))
            weights = model.add_conditioners(weights, initializer)
            statistics = tuple(
                ObservationStatistics.from_normalizer(normalizer, WARM_START_SCHEDULE_STEPS)
                for normalizer in weights.obs_scaling
            )
            state = state._replace(pretrained_obs_statistics=statistics)
        else:
            weights = initial._replace(
                actor=_copy_shared_layers(initial.actor, trained.actor),
                critics=tuple(map(_copy_shared_layers, initial.critics, trained.critics)),
                trunk=_copy_shared_layers(initial.trunk, trained.trunk),
            )
        return agent.load_weights(model, state, weights)

    def _validate_compatibility(self, model: Model, sources: Sequence[TaskSource]) -> None:
        data = self.policy.data
        for source in sources if self.is_warm_start else ():
            validate_same_spaces(data, source.env_spec, "the warm start", source.config.name)
            if data.obs_codec.images != source.env_spec.obs_codec.images:
                raise Error("The warm start did not see images as such. Use transfer instead.")
        trained, required = map(_describe_architecture, (self.architecture, model.architecture))
        for name in required:
            if trained[name] != required[name]:
                raise Error(
                    f"The trained layers do not fit this agent: {name} is {trained[name]!s:.60} "
                    f"for them and {required[name]!s:.60} for it. Give it the settings that they "
                    "were trained with, or leave it out."
                )
        shared_layers = [
            get_shared_layers(data.weights.actor),
            get_shared_layers(data.weights.trunk),
        ]
        if not self.is_warm_start and not jax.tree.leaves(shared_layers):
            raise Error("The policy has no shared layers. Train it with a depth of 2 or more.")


def select_obs_encoding(
    agent: Agent | AgentOverrides | None, pretrained: PretrainedWeights | None
) -> ObservationEncoding | None:
    """Return the encoding that a new run's environments must use, or None to detect it."""
    if pretrained and pretrained.is_warm_start:
        return pretrained.policy.data.obs_codec.encoding
    settings = (
        agent.settings if isinstance(agent, AgentOverrides) else getattr(agent, "__dict__", {})
    )
    has_scorer = settings.get("scorer") or (
        pretrained and pretrained.architecture.trunk.action_encoder
    )
    # An action encoder reads raw features, and has its own convolutions.
    return ObservationEncoding() if has_scorer else None


def _describe_architecture(architecture: Architecture) -> dict[str, Any]:
    actor_critic_family = "SAC, TD3 or DDPG" if architecture.has_q_critics else "PPO or A2C"
    return {
        "the agent": "DQN or FQI" if architecture.is_greedy else actor_critic_family,
        "depth": architecture.depth,
        "width": (architecture.actor_width, architecture.critic_width),
        "the activation": (architecture.actor_activation, architecture.critic_activation),
        "the number of critics": architecture.critic_count,
        "memory": architecture.trunk.recurrent_cell,
        "the torso": architecture.trunk.traced_encoder,
        "the scorer": architecture.trunk.action_encoder,
    }


def _copy_shared_layers(destination: Any, source: Any) -> Any:
    return destination._replace(**get_shared_layers(source))


def _repeat_for_tasks(weights: Weights, task_count: int) -> Weights:
    def repeat_task_layers(network: Network) -> Network:
        return network._replace(
            input_layers=network.input_layers * task_count, heads=network.heads * task_count
        )

    return Weights(
        actor=repeat_task_layers(weights.actor),
        critics=tuple(map(repeat_task_layers, weights.critics)),
        obs_scaling=weights.obs_scaling * task_count,
        value_scaling=weights.value_scaling * task_count,
        trunk=weights.trunk._replace(
            image_encoders=weights.trunk.image_encoders * task_count,
            recurrent_inputs=weights.trunk.recurrent_inputs * task_count,
        ),
    )
