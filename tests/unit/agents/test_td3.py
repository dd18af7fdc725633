"""The actor loss and target policy of TD3 and DDPG, against values worked by hand."""

import math

import jax
import numpy as np
import pytest
from support.losses import (
    create_affine_network,
    create_features,
    create_relu_model,
    create_td_batch,
)
from support.replay import SCALAR_TASK

from rollick.agents import td3
from rollick.agents.actor_critic import ActorCriticState
from rollick.agents.common.td_learning import UpdateInputs

MODEL = create_relu_model(SCALAR_TASK)
IDENTITY_ACTOR = create_affine_network([[1, 0]], [0, 0])


def test_actor_loss_is_negative_q_plus_saturation_penalty():
    critic = create_affine_network([[0], [2]], [1])  # Q = 1 + 2 * tanh(action)
    loss = jax.jit(td3.compute_actor_loss, static_argnums=1)(
        IDENTITY_ACTOR, MODEL, critic, create_features([0.5, -5])
    )
    mean_q = 1 + math.tanh(0.5) + math.tanh(-5)
    assert loss == pytest.approx(-mean_q + 0.01 * (0 + (5 - 2) ** 2) / 2, abs=1e-5)


@pytest.mark.parametrize(
    ("agent", "expected"), [(td3.TD3(), [1.2, 2.5, 2.5]), (td3.DDPG(), [1, 2, 3])]
)
def test_next_actions_are_target_actor_plus_clipped_noise(agent, expected):
    learner = ActorCriticState(None, None, None, target_actor=IDENTITY_ACTOR)
    batches = (create_td_batch(noise=np.float32([[1], [4], [-4]])),)
    inputs = UpdateInputs(batches, None, None, None, {"smoothing": agent.smoothing})
    [(actions, _)] = jax.jit(td3.compute_next_actions, static_argnums=0)(
        MODEL, None, learner, create_features([1, 2, 3]), inputs
    )
    assert actions[:, 0] == pytest.approx(expected, abs=1e-5)
