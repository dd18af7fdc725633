"""A tabular policy and value function, encoded as the weights of a `Policy`."""

import numpy as np
from gymnasium.spaces import Discrete

from rollick.errors import validate_number
from rollick.networks.layers import EMBEDDING_GAIN, InputLayer, Linear, Network
from rollick.networks.model import Architecture, Model, Weights
from rollick.networks.normalization import Normalizer
from rollick.policy import Policy
from rollick.spaces.actions import ActionCodec
from rollick.spaces.observations import ObservationCodec
from rollick.spaces.task_spec import TaskSpec
from rollick.storage.policy_file import PolicyData

MAX_ACTIONS = 4096
MAX_TABLE_ENTRIES = 2**26


def create_lookup_policy(
    actions: np.ndarray, values: np.ndarray, q_values: np.ndarray, env_id: str | None
) -> Policy:
    """Return a deterministic `Policy` whose networks are embedding lookups.

    The logits are the ranks of the Q-values, so the argmax is exact in float32, and an action mask
    selects the next best action.

    Args:
        actions: Index of the optimal action, shape [state].
        values: State values, shape [state].
        q_values: Action values, shape [state, action].
        env_id: The Gymnasium id to record in the policy, if any.

    Raises:
        Error: If the table exceeds MAX_ACTIONS or MAX_TABLE_ENTRIES.
    """
    state_count, action_count = q_values.shape
    obs_codec = ObservationCodec(Discrete(state_count))
    action_codec = ActionCodec(Discrete(action_count))
    max_actions = min(MAX_ACTIONS, MAX_TABLE_ENTRIES // state_count)
    validate_number("The number of actions of a policy", action_count, 1, max_actions)
    scores = np.where(actions[:, None] == np.arange(action_count), np.inf, q_values)
    actor = _create_lookup_network(scores.argsort(1).argsort(1), np.eye(action_count))
    # relu(v) - relu(-v) = v
    critic = _create_lookup_network(np.stack([values, -values], 1), np.array([[1], [-1]]))
    weights = Weights(
        actor=actor,
        critics=(critic,),
        obs_scaling=(Normalizer.create_constant((0,), 1),),
        value_scaling=(Normalizer.create_constant((), 1),),
    )
    architecture = Architecture(
        depth=1,
        actor_width=action_count,
        actor_activation="relu",
        critic_width=2,
        critic_activation="relu",
        critic_count=1,
        has_q_critics=False,
    )
    model = Model((TaskSpec.from_codecs(obs_codec, action_codec),), architecture)
    return Policy(PolicyData(obs_codec, action_codec, model, weights, env_id=env_id))


def _create_lookup_network(table: np.ndarray, head_weight: np.ndarray) -> Network:
    def create_layer(weight: np.ndarray) -> Linear:
        return Linear(weight.astype(np.float32), np.zeros(weight.shape[1], np.float32))

    embedding = (table / EMBEDDING_GAIN).astype(np.float32)
    return Network(
        input_layers=(InputLayer(create_layer(head_weight.T[:0]), embedding),),
        hidden_layers=(),
        heads=(create_layer(head_weight),),
    )
