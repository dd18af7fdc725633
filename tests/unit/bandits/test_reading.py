"""Reading logs from flat tables, and from tables of events, users and items."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.bandits import FOUR_ROW_FEEDBACK

import rollick
from rollick import bandits, tables

THREE_ROWS = dict(item=["m1", "m2", "m1"], click=[0, 1, 1])
EVENTS = """v1,007,hat,view
v1,007,fan,view
v1,007,hat,Click
v2,NA,fan,buy
v3,new,hat,view
v4,8,hat,view
"""
USERS = "007,31,Oslo\nNA,,Lima\n8,45,OSLO\n"
ITEMS = "hat,5.5\nfan,9\nice,2\n"


def test_headerless_item_table_keeps_its_first_row():
    Path("items.csv").write_text("m1,Kids,1990\nm2,Action,1992\nm3,Drama,1991\n")
    assert bandits.read_log(THREE_ROWS, items="items.csv").catalogue == ["m1", "m2", "m3"]


def test_item_table_with_ambiguous_first_row_raises():
    Path("items.csv").write_text("sku,colour\nhat,red\nfan,blue\n")
    with pytest.raises(rollick.Error, match="could be a header or an item"):
        bandits.read_log(THREE_ROWS | {"item": ["hat", "fan", "hat"]}, items="items.csv")


@pytest.mark.parametrize(
    ("title", "role"),
    [
        ("visits", "visit"),
        ("sessionKey", "visit"),
        ("Time (UTC)", "time"),
        ("timestmp", "time"),
        ("slot_index", "position"),
        ("positions", "position"),
        ("propensities", "propensity"),
        ("logged_propensity", "propensity"),
    ],
)
def test_near_match_to_an_optional_role_raises_until_it_is_resolved(title, role):
    columns = THREE_ROWS | {title: [1, 1, 1]}
    with pytest.raises(rollick.Error, match=f"{re.escape(title)}.*--{role}"):
        bandits.read_log(columns)
    assert role in bandits.read_log(columns, **{role: title}).columns
    assert role not in bandits.read_log(columns, **{role: ""}).columns


def test_feature_column_is_not_a_near_match():
    log = bandits.read_log(THREE_ROWS | {"time_on_site": [1, 2, 3]}, user_columns=["time_on_site"])
    assert list(log.user_features) == ["time_on_site"]


def test_near_match_to_the_id_of_an_item_table_raises():
    items = {"name": ["m1", "m2"], "Item ID (SKU)": ["m2", "m1"], "price": [1, 2]}
    with pytest.raises(rollick.Error, match="Item ID"):
        bandits.read_log(THREE_ROWS, items=items)


def test_inline_item_feature_keeps_its_first_value():
    log = bandits.read_log(THREE_ROWS | {"rate": [0, 0, 0.5]}, item_columns=["rate"])
    assert log.item_features["rate"].values.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("headers", "column_options", "has_semicolons"),
    [
        (("Session,User ID,item,Event\n", "user_id,age,town\n", "id,price\n"), {}, False),
        (("", "", ""), dict(visit=1, user=2, action=3, reward=4), False),
        (("", "", ""), dict(visit=1, user=2, action=3, reward=4), True),
        (
            ("a,b,c,d\n", "who,age,town\n", "what,price\n"),
            dict(visit="a", user="b", action="c", reward="d"),
            False,
        ),
    ],
    ids=["default headers", "no headers", "semicolons", "custom headers"],
)
def test_event_user_and_item_tables_are_joined(headers, column_options, has_semicolons):
    paths = "events.csv", "users.csv", "items.csv"
    for path, header, rows in zip(paths, headers, (EVENTS, USERS, ITEMS), strict=True):
        text = rows.replace(",", ";").replace(".", ",") if has_semicolons else rows
        Path(path).write_text(header + text)
    log = bandits.read_log(
        paths[0], users=paths[1], items=paths[2], rewarded=["click", "buy"], **column_options
    )
    assert log.catalogue == ["hat", "fan", "ice"]
    assert log.items.tolist() == [0, 1, 1, 0, 0]
    assert log.rewards.tolist() == [1, 0, 1, 0, 0]
    assert log.visits.tolist() == [0, 0, 1, 2, 3]
    assert "1 users have no features" in log.notes[1]
    model = bandits.fit(log)
    expected_contexts = [[1, -1, 1, 0], [1, -1, 1, 0], [1, 0, 0, 1], [1, 0, 0, 0], [1, 1, 1, 0]]
    assert model.create_context_encoder(log)(np.arange(5)).tolist() == expected_contexts
    prices = model.posterior.feature_map.item_vectors[:, 1]
    assert prices == pytest.approx([0, 1.5**0.5, -(1.5**0.5)])


@pytest.mark.parametrize(
    ("cells", "expected_order"),
    [
        (["2024-03-01 10:00+02:00", "2024-03-01T09:00:00Z", "2024-02-29"], [2, 0, 1]),
        (["13/01/2024", "02/02/2024 9:30", "01/01/2024"], [2, 0, 1]),
        (["01/13/2024", "02/02/2024", "12/01/2023 1:00 PM"], [2, 0, 1]),
        (["31/01/24", "01/02/24", "15/01/24"], [2, 0, 1]),
    ],
)
def test_times_are_parsed_in_common_formats(cells, expected_order):
    times = tables.read({"time": cells}, ["time"]).times("time")
    assert np.argsort(times).tolist() == expected_order


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "02/01/2024", "03/01/2024"], "day or the month"),
        (["2024-03-01", "soon", "2024-03-02"], "row 2 is 'soon'.* not a time"),
    ],
)
def test_ambiguous_or_invalid_times_raise(cells, message):
    with pytest.raises(rollick.Error, match=message):
        tables.read({"time": cells}, ["time"]).times("time")


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"propensity": [0.5, 0, 1, 1]}, {}, "propensity on row 2 must be above 0"),
        ({"click": ["view", "buy"] * 2}, {}, "codes view, buy. Select the rewarded ones"),
        ({}, {"rewarded": ["buy"]}, "is never buy"),
        ({"arm": [1] * 4}, {}, "item or arm could be the action"),
        ({}, {"user_columns": ["c*"]}, "cannot be a feature"),
        ({}, {"items": {"id": ["01", "02"], "price": [1, 2]}}, "Use the same ids"),
        ({}, {"items": {"id": [1, 1], "price": [1, 2]}}, "'1' is duplicated on row 2"),
        ({}, {"assume_uniform": True}, "it has propensities"),
    ],
)
def test_invalid_log_raises_with_the_cause(changes, options, message):
    with pytest.raises(rollick.Error, match=message):
        bandits.read_log({"item": [1, 1, 2, 3]} | FOUR_ROW_FEEDBACK | changes, **options)
