"""Reading of offline datasets from tables and .npz archives."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from support.helpers import are_trees_equal
from support.tables import write_file

import rollick
from rollick.datasets.table import read_rollout
from rollick.envs.spec import EnvSpec
from rollick.spaces.actions import ActionCodec
from rollick.spaces.observations import ObservationCodec

DATASET_CSV = """x,y,action,reward,next_x,next_y,terminated
0.5,1,2,-1.25,0.75,2,0
0.75,2,1,1500.5,1,3,1
"""


def read_dataset(content, name="log.csv", env_spec=None):
    return read_rollout(Path(write_file(content, name)), env_spec)


def create_dict_env_spec():
    space = gym.spaces.Dict(y=gym.spaces.Discrete(4), x=gym.spaces.Box(0, 1, (1,)))
    return EnvSpec(ObservationCodec(space), ActionCodec(gym.spaces.Discrete(3)), None, None)


def test_read_rollout_returns_spaces_and_transitions():
    spec, rollout = read_dataset(DATASET_CSV)
    assert spec.action_codec.space == gym.spaces.Discrete(2, start=1)
    assert rollout.obs[:, 0].tolist() == [[0.5, 1], [0.75, 2]]
    assert rollout.next_obs[:, 0].tolist() == [[0.75, 2], [1, 3]]
    assert rollout.action.ravel().tolist() == [1, 0]
    assert rollout.reward.ravel().tolist() == [-1.25, 1500.5]
    assert rollout.terminated.ravel().tolist() == [False, True]


@pytest.mark.parametrize(
    "text",
    [
        DATASET_CSV.replace(",", ";").replace(".", ","),
        DATASET_CSV.replace(",", "\t").replace("\n", "\r\n"),
        "\ufeffRewards of week 3, by step\n\n" + DATASET_CSV.replace("\n", "\n,,,\n"),
        DATASET_CSV.replace(",", " , ").replace("next_", "Next ").replace("terminated", "DONE"),
        DATASET_CSV.replace(",0\n", ",False\n").replace(",1\n", ",TRUE\n"),
        "\n".join(f'"note, {i}",{line}' for i, line in enumerate(DATASET_CSV.splitlines())),
        DATASET_CSV.replace("1500.5", '"1,500.5"'),
        DATASET_CSV.replace("next_y", "nextY"),
        DATASET_CSV.replace("next_y", "NEXTY"),
        DATASET_CSV.replace("next_y", "y_next"),
        DATASET_CSV.replace("x,y", "x,Cart Speed (m/s)").replace("next_y", "nextCartSpeed (m/s)"),
    ],
)
def test_csv_dialects_give_equal_rollouts(text):
    assert are_trees_equal(read_dataset(text)[1], read_dataset(DATASET_CSV)[1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DATASET_CSV.replace("1500.5", "1.500").replace("-1.25", "950"), "'1.500', which could be"),
        (DATASET_CSV.replace("1500.5", '"1,5"'), "one decimal mark"),
        (DATASET_CSV.replace("1500.5", "1,5"), "line 3 has 8 cells"),
        (DATASET_CSV.replace("1500.5", ""), "reward on line 3 is ''"),
        (DATASET_CSV.replace("1500.5", "nan"), "line 3 has a reward that is not finite"),
        (DATASET_CSV.replace(",2,-", ",left,-"), "action on line 2 is 'left'"),
        (DATASET_CSV.replace(",2,-", ",0.3,-"), "line 2 has an action that is not an integer"),
        (DATASET_CSV.replace(",2,-", ",1e300,-"), "line 2 has an action that is too large"),
        (DATASET_CSV.replace(",1\n", ",2\n"), "terminated that is not 0 or 1"),
        (DATASET_CSV.replace("x,y", "x,z", 1), "next_y but no y"),
        (DATASET_CSV.replace("terminated", "other"), "no terminated"),
        (DATASET_CSV.replace("reward", "pay"), "header with the column 'reward'"),
        (DATASET_CSV.splitlines()[0], "no rows"),
        (DATASET_CSV.encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_dataset_error_names_cause(text, message):
    with pytest.raises(rollick.Error, match=f"Cannot load log.csv.*{message}"):
        read_dataset(text)


def add_columns(titles, values, text=DATASET_CSV):
    header, *rows = text.splitlines()
    return "\n".join([f"{header},{titles}", *(f"{row},{values}" for row in rows)])


@pytest.mark.parametrize(
    ("titles", "values"),
    [
        ("truncated", "1"),
        ("TimeLimit.truncated", "1"),
        ("info/TimeLimit.truncated", "True"),
        ("truncated,TimeLimit.truncated", "0,1"),
    ],
)
def test_done_at_time_limit_is_not_termination(titles, values):
    text = add_columns(titles, values, DATASET_CSV.replace("terminated", "done"))
    assert read_dataset(text)[1].terminated.ravel().tolist() == [False, False]


@pytest.mark.parametrize(
    "titles",
    [
        "is_truncated",
        "truncted",
        "hitTimeLimit",
        "legal_mask",
        "Reward (EUR)",
        "speed,new_speed",
        "speed,speed'",
    ],
)
def test_near_match_is_rejected_by_name(titles):
    with pytest.raises(rollick.Error, match="nearly matches") as error:
        read_dataset(add_columns(titles, "1" + ",1" * titles.count(",")))
    assert titles.split(",")[-1] in str(error.value)


def test_unrelated_columns_are_ignored():
    text = add_columns("episode,time,action_prob,next_action,done", "1,2,0.5,1,1")
    assert are_trees_equal(read_dataset(text)[1], read_dataset(DATASET_CSV)[1])


def test_archive_names_follow_the_rules_of_tables():
    ones = np.ones(1)
    arrays = dict.fromkeys(["obs", "nextObs", "action", "reward", "done"], ones)
    np.savez("log.npz", **arrays, **{"TimeLimit.truncated": ones})
    assert not read_rollout(Path("log.npz"), None)[1].terminated.any()


def test_dict_observation_columns_are_matched_by_name():
    spec = create_dict_env_spec()
    text = "y,x,action,reward,next_x,next_y,done\n2,0.5,0,0,0.25,3,0"
    expected, _ = spec.obs_codec.encode_observations([{"x": [0.5], "y": 2}])
    assert np.array_equal(read_dataset(text, env_spec=spec)[1].obs[0], expected)


def test_missing_dict_key_is_rejected():
    with pytest.raises(rollick.Error, match=r"observation\['x'\] needs 1 of its columns"):
        read_dataset(DATASET_CSV.replace("x,", "z,"), env_spec=create_dict_env_spec())


def test_archive_with_pickle_is_rejected():
    arrays = dict.fromkeys(["obs", "next_obs", "actions", "terminals"], np.zeros(1))
    np.savez("log.npz", rewards=np.array([print], object), **arrays)
    with pytest.raises(rollick.Error, match="allow_pickle"):
        rollick.train("log.npz")


def test_text_file_with_archive_suffix_is_rejected():
    with pytest.raises(rollick.Error, match=r"Cannot load log\.npz.*not a zip file"):
        read_dataset(DATASET_CSV, "log.npz")


def test_corrupted_archive_is_read_correctly_or_rejected():
    rows = np.arange(4.0)
    np.savez("log.npz", obs=rows, next_obs=rows, action=rows, reward=rows, done=rows > 2)
    original, rng, error_count = np.fromfile("log.npz", np.uint8), np.random.default_rng(0), 0
    for _ in range(200):
        corrupted = original.copy()
        corrupted[rng.integers(len(original), size=2)] = rng.integers(256, size=2)
        try:
            _, rollout = read_dataset(corrupted.tobytes(), "log.npz")
            assert rollout.reward.ravel().tolist() == [0, 1, 2, 3]
        except rollick.Error:
            error_count += 1
    assert 0 < error_count < 200
