"""The `rollick mdp` commands."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest
from support.helpers import run_command
from support.planning import STUDENT_CSV


def test_solve_writes_a_policy_table_that_evaluate_reads():
    Path("student.csv").write_text("Student\n\n" + STUDENT_CSV.replace(",", ";").replace(".", ","))
    output = run_command("mdp", "solve", "student.csv", "--out", "a.db#best", "--json").stdout
    result = json.loads(output)
    assert result["values"]["Class 2"] == pytest.approx(8)
    assert result["policy"]["Facebook"] == "quit"
    options = "--policy", "a.db#best", "--gamma", 0.5
    output = run_command("mdp", "evaluate", "student.csv", *options).stdout
    assert output.splitlines()[3].split() == ["Class", "2", "3"]


def test_solve_rejects_its_source_as_the_output():
    Path("student.csv").write_text(STUDENT_CSV)
    options = "--out", "./student.csv", "--replace"
    assert "an input" in run_command("mdp", "solve", "student.csv", *options, status=2).stderr
    assert Path("student.csv").read_text() == STUDENT_CSV


def test_solve_rejects_the_base_table_of_its_source_view():
    with contextlib.closing(sqlite3.connect("d.db")) as connection:
        connection.executescript(
            "create table base (state, action, next_state, probability, reward);"
            "insert into base values ('a', 'go', 'b', 1, 5);"
            "create view model as select * from base;"
        )
    contents = Path("d.db").read_bytes()
    result = run_command("mdp", "solve", "d.db#model", "--out", "d.db#base", "--replace", status=2)
    assert "is an input" in result.stderr
    assert Path("d.db").read_bytes() == contents


def test_solve_accepts_custom_column_names_and_costs():
    Path("pump.csv").write_text("From;Do;To;p;Cost\nworn;run;worn;1;3\nworn;fix;new;1;5\n")
    options = "--state=From", "--action=2", "--next-state=to", "--probability=p", "--cost=Cost"
    result = json.loads(run_command("mdp", "solve", "pump.csv", *options, "--json").stdout)
    assert result["values"] == {"worn": -5, "new": 0}
    assert result["policy"] == {"worn": "fix"}
