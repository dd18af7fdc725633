import contextlib
import random
import re
from pathlib import Path

import numpy as np
import pytest

import rollick
from rollick.problems.triage.prices import read_prices
from rollick.tables.labeled import FeatureColumn

COLUMNS = FeatureColumn("Age"), FeatureColumn("t_3")


def test_mutated_cost_files_give_valid_prices_or_raise_error(iteration_count=200):
    rng, text, results = random.Random(0), "age:\t1.00\nT 3: 11.41.\n", set()
    for _ in range(iteration_count):
        index, character = rng.randrange(len(text)), rng.choice("09.:,-e \n\0²٣")
        replacement = character * rng.choice([0, 1, 400])
        Path("prices.cost").write_text(text[:index] + replacement + text[index + 1 :])
        with contextlib.suppress(rollick.Error):
            results.add(tuple(read_prices("prices.cost", COLUMNS)))
    assert (1, 11.41) in results
    assert all(0 <= price < np.inf for prices in results for price in prices)


def test_read_prices_names_malformed_cost_line():
    Path("prices.cost").write_text("age: 1\nT 3: 11,41\n")
    with pytest.raises(rollick.Error, match="'T 3: 11,41' is not a question and its price"):
        read_prices("prices.cost", COLUMNS[:1])


@pytest.mark.parametrize(
    ("header", "title"),
    [
        ("question,cost,Price (EUR)", "Price (EUR)"),
        ("question,price,Price (USD)", "Price (USD)"),
        ("question,unitCost,notes", "unitCost"),
        ("name,price,Question text", "Question text"),
    ],
)
def test_read_prices_rejects_near_match_to_known_column(header, title):
    Path("prices.csv").write_text(f"{header}\nage,1,5\nt_3,2,6\n")
    with pytest.raises(rollick.Error, match=re.escape(title)):
        read_prices("prices.csv", COLUMNS)


def test_read_prices_accepts_synonyms_and_unrelated_columns():
    Path("prices.csv").write_text("Test,Cost,notes\nT 3,2.5,slow\nage,1,\n")
    assert read_prices("prices.csv", COLUMNS).tolist() == [1, 2.5]
