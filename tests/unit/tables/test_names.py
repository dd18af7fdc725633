"""Matching of column names."""

import pytest

import rollick
from rollick import tables


def validate_titles(*titles):
    table = tables.read({title: [1] for title in ("name", *titles)}, ["name"])
    table.validate_no_near_matches(["name", "capacity"], ["name", table.find_column("capacity")])


@pytest.mark.parametrize(
    "title", ["Capacity (t)", "capacity [kg]", "Plant.capacity", "maxCapacity", "capacty"]
)
def test_near_match_is_rejected_by_name(title):
    with pytest.raises(rollick.Error, match="nearly matches 'capacity'") as error:
        validate_titles(title)
    assert title in str(error.value)


def test_name_with_unit_is_rejected_beside_exact_match():
    with pytest.raises(rollick.Error, match="nearly matches"):
        validate_titles("capacity", "Capacity (t)")


@pytest.mark.parametrize("titles", [["city"], ["capacity", "capacity_note"]])
def test_unrelated_columns_are_accepted(titles):
    validate_titles(*titles)
