"""Reading of ARFF files."""

import gzip
import random

import numpy as np
import pytest
from support.tables import mutate_text, write_file

import rollick
from rollick import tables

ARFF = """% A title
@RELATION r
@attribute 'a, b' {1, 'it\\'s', "x y"}
@ATTRIBUTE\tf+ REAL
@attribute f- numeric

@data
1, 1.200, ? % a comment {2}
'it\\'s',-1,3, {1}
{0 "x y", 2 4}, {1.0}
{}
"""


def test_quotes_comments_unit_weights_and_sparse_rows_are_parsed():
    table = tables.read(write_file(ARFF, "data.arff"), ["a b"])
    assert table.text("a, b") == ["1", "it's", "x y", "1"]
    assert not table.is_numeric("a b")
    numbers = table.numbers("f+", "f-", gaps=True)
    np.testing.assert_equal(numbers, [[1.2, -1, 0, 0], [np.nan, 3, 4, 0]])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,2", "2 cells"),
        ("{7 1}", "'7 1'"),
        ("1,2,3, {0.5}", "the row weight"),
        ("1,2,3 {5} % a comment", "the row weight"),
        ("{1 2},{5}", "the row weight"),
    ],
)
def test_invalid_row_is_rejected_by_line(row, message):
    with pytest.raises(rollick.Error, match=f"line 12 has {message}"):
        tables.read(write_file(ARFF + row, "data.arff"), ["a b"])


def test_size_limit_applies_after_decompression():
    content = gzip.compress(ARFF.encode()) + gzip.compress(b"\n" * 2**22) * 1000
    with pytest.raises(rollick.Error, match="over the limit of 268,435,456 bytes"):
        tables.read(write_file(content, "data.arff.gz"), ["a b"])


def test_mutated_file_is_read_or_rejected():
    rng, outcomes = random.Random(0), set()
    for _ in range(200):
        try:
            table = tables.read(write_file(mutate_text(ARFF, rng), "data.arff"), ["1"])
            assert len(table.text("1")) == len(table)
            assert table.where(len(table) - 1)
            table.numbers("2", gaps=True)
            outcomes.add("read")
        except rollick.Error:
            outcomes.add("rejected")
    assert outcomes == {"read", "rejected"}
