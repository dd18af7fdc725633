"""Networks and batches whose outputs can be worked by hand."""

import numpy as np

from rollick.agents.common.td_learning import TdBatch
from rollick.networks.layers import Features, InputLayer, Linear, Network
from rollick.networks.model import Architecture, Model
from rollick.networks.normalization import Normalizer
from rollick.replay.buffer import NStepTransition

RELU_OFFSET = 8  # keeps the hidden layer in its linear range
VALUE_NORMALIZER = Normalizer(np.float32(0), np.float32(1), tail_start=np.float32(100))


def create_affine_network(weight, bias):
    """Return a network for `create_relu_model` that computes `x @ weight + bias`."""
    weight, bias = np.float32(weight), np.float32(bias)
    size = len(weight)
    identity = Linear(np.eye(size, dtype=np.float32), np.full(size, RELU_OFFSET, np.float32))
    head = Linear(weight, bias - RELU_OFFSET * weight.sum(0))
    return Network((InputLayer(identity, None),), (), (head,))


def create_relu_model(task, critic_count=1, is_greedy=False):
    architecture = Architecture(1, 1, "relu", 1, "relu", critic_count, not is_greedy, is_greedy)
    return Model((task,), architecture)


def create_features(values):
    return [Features(np.float32(values)[:, None], np.zeros((len(values), 0), np.int32))]


def create_transitions(**fields):
    return NStepTransition(**dict.fromkeys(NStepTransition._fields) | fields)


def create_td_batch(noise=None, importance_weights=None, **fields):
    return TdBatch(create_transitions(**fields), importance_weights, noise)
