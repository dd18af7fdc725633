"""Sample tables and helpers for the tests of table readers."""

import contextlib
import os
import signal
import threading
from pathlib import Path

import numpy as np

from rollick import tables

PRICES_CSV = "name,unit price\nNA,1.5\n007,-2\nnull,1250.25\n"
NAMES, PRICES = ["NA", "007", "null"], [1.5, -2, 1250.25]
SPECIAL_TEXTS = ["=1+1", "+cmd", "-2", "@x", " =y", 'a";=b', "Robert'); drop table t;--", "né\nw"]


def write_file(content, name="prices.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read_prices(source):
    table = tables.read(source, ["name", "unit_price"])
    return table.text("name"), table.numbers("unit_price")[0].tolist()


def mutate_text(text, rng):
    """Insert, replace or delete characters at one to three random positions."""
    for _ in range(rng.randint(1, 3)):
        index, character = rng.randrange(len(text) + 1), rng.choice(",;\t\"'\\\n\r {}%?@#&:/\0²1")
        text = text[:index] + character * rng.randrange(3) + text[index + rng.choice([0, 1, 5]) :]
    return text


def generate_columns(rng, row_count=12):
    """Return random columns: texts with special characters, integers, and floats with nulls."""
    fragments = [*"ab,;|\t\"'\n=-@é 7", "NA", "007", "text", "1.200", "\r\n"]

    def generate_text():
        return "".join(rng.choices(fragments, k=rng.randrange(5))).strip(" \t")

    def generate_float():
        value = rng.gauss(0, 1) * 10.0 ** rng.randint(-8, 18)
        return rng.choice([value, round(value, 3), float(round(value)), None])

    return {
        "text": [generate_text() for _ in range(row_count)],
        "big integer": [rng.randint(-(2**62), 2**62) for _ in range(row_count)],
        "amount": [0.5] + [generate_float() for _ in range(row_count - 1)],
    }


def assert_columns_equal(source, expected):
    """Check that `source` contains exactly the values from `generate_columns`."""
    table = tables.read(source, ["text", "amount"])
    assert table.text("text") == expected["text"]
    assert table.text("big_integer") == [str(value) for value in expected["big integer"]]
    assert table.is_numeric("amount")
    amounts = table.numbers("amount", gaps=True)[0]
    np.testing.assert_array_equal(amounts, np.array(expected["amount"], float))


@contextlib.contextmanager
def send_sigint_soon(delay_seconds=0.3):
    """Simulate Ctrl-C while the block runs."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(delay_seconds, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous_handler)
