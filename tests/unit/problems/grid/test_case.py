"""Parsing and validation of MATPOWER files."""

import random
from pathlib import Path

import pytest
from support.grid_cases import TWO_BUS_CASE, parse_case

import rollick
from rollick.problems import grid
from rollick.problems.grid.network import PowerNetwork


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mpc.baseMVA = 100;", "", "it has no mpc.baseMVA"),
        ("0 0.3 0", "0 x 0", "x in row 1 of mpc.branch is 'x'"),
        ("0 0.3 0", "0 0 0", "has zero impedance"),
        ("[1 2 0", "[1 7 0", "there is no bus 7"),
        ("99 0;", "99;", "row 2 of mpc.gen has 9 numbers"),
        ("[1,3,", "[1,2,", "no generator in service is at a slack bus"),
        ("0 0 1];", "0 0 1];\nmpc.bus(:, 3) = 0;", "changes mpc.bus by code"),
        ("0 0 1];", "0 0 1];\nmpc = scale_load(2, mpc);", "changes mpc by code"),
        ("0 0 1];", "0 0 1];\nfor i = 1:2, mpc.bus(i,3) = 2; end", "changes mpc.bus by code"),
        ("0 0 1];", "0 0 1] .* s;", "changes mpc.branch by code"),
        ("0 0 1];", "0 0 1]';", "changes mpc.branch by code"),
        ("0 0 1];", "0 0 1];\nmpc.bus(:, [PD, QD]) = 0;", "changes mpc.bus by code"),
        ("0 0 1];", "0 0 1];\ns = '5%'; mpc.gen([1; 2], 2) = 0;", "changes mpc.gen by code"),
        ("0 0 1];", "0 0 1];\nmpc.baseMVA = 10;", "changes mpc.baseMVA by code"),
        ("0 0 1];", "0 0 1 -30];", "has angmin, but no angmax"),
        ("0 0 1];", "0 0 1];\nmpc.dcline = [1 2 1];", "mpc.dcline defines DC lines"),
        ("0 0 1];", "0 0 1];\nmpc.A = [0 1 0 0];", "mpc.A defines custom linear constraints"),
        ("0 0 1];", "0 0 1];\nmpc.A = sparse(1, 2, 1, 1, 8);", "changes mpc.A by code"),
        ("0 0 1];", "0 0 1];\nmpc.N = [0 1 0 0];", "mpc.N defines custom costs"),
        ("0 0 1];", "0 0 1];\nmpc.if.map = [1 1];", "interface flow limits"),
        ("0 0 1];", "0 0 1];\nmpc.reserves.req = 150;", "reserve requirements"),
        ("0 0 1];", "0 0 1];\nmpc.bus3p = [1 1 12.47];", "three-phase buses"),
        ("0 0 1];", "0 0", "truncated in mpc.branch"),
        ("0 0 1];", "0 0 0];", "has an island: no line leads to bus 2"),
    ],
)
def test_invalid_case_raises_error_with_cause(old, new, message):
    with pytest.raises(rollick.Error, match=message):
        grid.power_flow(parse_case(TWO_BUS_CASE.replace(old, new)))


def test_read_case_ignores_code_that_changes_no_matrix():
    code = "%{\nmpc.bus = [];\n%}\nn = size(mpc.bus, 1);\nmpc.bus_name = {'mpc = a'; 'b'};\n"
    Path("two.m").write_text((TWO_BUS_CASE + code).replace("\n", "\r\n"), "utf-8-sig")
    assert grid.read_case("two.m").gen.pg.tolist() == [0, 80]


@pytest.mark.parametrize("version", ["", "mpc.version = '1';\n"])
def test_result_columns_of_version_1_case_are_not_read_as_limits(version):
    text = TWO_BUS_CASE.replace("-999", "-999 0 0 0 0").replace("99 0;", "99 0 0 7 0 0;")
    case = parse_case(text.replace("0 0 1];", "0 0 1 -80 9.7 80 9.7];") + version)
    assert (case.branch.angmin[0], case.branch.angmax[0], case.gen.pc2[1]) == (-360, 360, 0)


def mutate_text(text, rng):
    tokens = *"[];,=%'\n\0-:/.07", "...", "%{\n", "mpc", "nan", "-Inf", "1e400", "9" * 30, "é", ""
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(text) + 1)
        text = text[:index] + rng.choice(tokens) + text[index + rng.choice([0, 1, 1, 5]) :]
    return text


def test_mutated_case_or_fault_parses_or_raises_error():
    rng, outcomes = random.Random(0), set()
    for _ in range(1000):
        try:
            case = parse_case(mutate_text(TWO_BUS_CASE, rng))
            outcomes.add(len(case.bus))
            PowerNetwork(case).parse_fault(mutate_text("2:1-2/1", rng))
        except rollick.Error:
            outcomes.add("error")
    assert outcomes == {2, "error"}
