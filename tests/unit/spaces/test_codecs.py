"""Observation and action codecs, and the serialization of spaces."""

import warnings

import numpy as np
import pytest
from gymnasium.spaces import (
    Box,
    Dict,
    Discrete,
    Graph,
    MultiBinary,
    MultiDiscrete,
    OneOf,
    Sequence,
    Text,
    Tuple,
)
from gymnasium.vector.utils import batch_space, iterate
from support.envs import UNIT_BOX, BanditEnv

import rollick
from rollick.spaces.actions import ActionCodec
from rollick.spaces.observations import ObservationCodec
from rollick.spaces.serialization import deserialize_space, serialize_space


def test_list_of_tuples_is_encoded_as_batch():
    codec = ObservationCodec(Tuple([Discrete(9), Discrete(9)]))
    assert codec.encode_observations([1, 2])[0].tolist() == [[1, 2]]
    assert codec.encode_observations([(1, 2), (3, 4)])[0].tolist() == [[1, 2], [3, 4]]
    assert codec.encode_observations(([1, 2], [3, 4]))[0].tolist() == [[1, 3], [2, 4]]
    table = np.array([[1, 2], [3, 4], [5, 6]])
    assert np.array_equal(codec.encode_observations(table)[0], table)


def test_tuple_of_wrong_length_raises_error():
    with pytest.raises(rollick.Error, match="has 3 elements, where 2"):
        ObservationCodec(Tuple([Discrete(9), Discrete(9)])).encode_observations((1, 2, 3))


@pytest.mark.parametrize("mask", [[1, 0, 0, 1, 1], ([1, 0], [0, 1, 1])])
def test_encode_mask_pads_discrete_dimensions_to_same_size(mask):
    expected = [[[True, False, False], [False, True, True]]]
    assert ActionCodec(MultiDiscrete([2, 3])).encode_mask(mask, 1).tolist() == expected


@pytest.mark.parametrize(
    "space",
    [Text(5), Sequence(UNIT_BOX), Graph(UNIT_BOX, None), OneOf([UNIT_BOX, Discrete(2)])],
    ids=repr,
)
def test_unsupported_space_error_names_its_type(space):
    name = type(space).__name__
    with pytest.raises(rollick.Error, match=rf"observation\['x'\] is {name}"):
        rollick.train(BanditEnv(UNIT_BOX, None, Dict(x=space), None))
    with pytest.raises(rollick.Error, match=f"action is {name}"):
        rollick.train(BanditEnv(space, None, UNIT_BOX, None))


def test_codecs_reject_spaces_over_size_and_depth_limits():
    nested_space = UNIT_BOX
    for _ in range(40):
        nested_space = Tuple([nested_space])
    for space, message in [
        (nested_space, "nested over 32"),
        (Discrete(10**12), "over the limit"),
        (MultiBinary(10**10), "over the limit"),
        (Tuple([UNIT_BOX] * 5000), "over 4,096 subspaces"),
        (Tuple([]), "is empty"),
    ]:
        for codec_class in ObservationCodec, ActionCodec:
            with pytest.raises(rollick.Error, match=message):
                codec_class(space)


def create_random_space(rng, depth=0):
    shape = tuple(rng.integers(1, 4, rng.integers(3)).tolist())
    match rng.integers(8 if depth < 3 else 6):
        case 0:
            return Discrete(rng.integers(1, 6), start=rng.integers(-9, 9))
        case 1:
            return MultiDiscrete(
                rng.integers(1, 6, shape or 1), start=rng.integers(-9, 9, shape or 1)
            )
        case 2:
            return MultiBinary(shape or 3)
        case 3:
            dtype = rng.choice([np.float16, np.float32, np.float64])
            return Box(rng.choice([-np.inf, -0.1, 0.3]), rng.choice([np.inf, 0.3, 7]), shape, dtype)
        case 4:
            dtype = rng.choice([np.uint8, np.int16, np.int64, np.uint64])
            return Box(1, [2, 200, np.iinfo(dtype).max][rng.integers(3)], shape, dtype)
        case 5:
            return Box(0, 1, shape, bool)
        case 6:
            return Tuple([create_random_space(rng, depth + 1) for _ in range(rng.integers(1, 4))])
    return Dict(
        [(key, create_random_space(rng, depth + 1)) for key in ("z", 1, "a.b")[rng.integers(3) :]]
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_space_round_trips_through_serialization(seed):
    space, arrays = create_random_space(np.random.default_rng(seed)), {}
    assert deserialize_space(serialize_space(space, "space", arrays), "space", arrays) == space


@pytest.mark.parametrize("seed", range(60))
def test_decoded_actions_are_in_random_space_and_encode_as_observations(seed):
    rng = np.random.default_rng(seed)
    space = create_random_space(rng)
    action_codec, obs_codec = ActionCodec(space), ObservationCodec(space)
    row_scales = np.array([0, 0.3, 1, 1, 30, 1e30])[:, None]
    continuous = rng.normal(size=(6, len(action_codec.is_action_bounded))) * row_scales
    discrete_sizes = np.array(action_codec.discrete_action_sizes, int)
    discrete = rng.integers(discrete_sizes, size=(6, len(discrete_sizes)))
    rows = np.hstack([continuous, discrete]).astype(np.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        samples, batch = action_codec.decode_actions(rows), action_codec.decode_batch(rows)
    assert all(sample in space for sample in samples)

    encoded_batch, is_batch = obs_codec.encode_observations(batch)
    assert is_batch and obs_codec.find_invalid_row(encoded_batch) is None
    for expected_row, sample in zip(encoded_batch, samples, strict=True):
        encoded_sample, is_batch = obs_codec.encode_observations(sample)
        assert not is_batch and np.array_equal(encoded_sample[0], expected_row)


def test_decode_batch_matches_gymnasium_batch_layout():
    space = Dict(a=Tuple([Discrete(3), UNIT_BOX]), b=MultiBinary(2))
    rows = np.float32([[0.5, 2, 0, 1], [-1, 0, 1, 1]])
    batch = ActionCodec(space).decode_batch(rows)
    assert batch in batch_space(space, 2)
    first_action = next(iterate(batch_space(space, 2), batch))
    assert first_action["a"] == (2, 0.5) and first_action["b"].tolist() == [0, 1]
