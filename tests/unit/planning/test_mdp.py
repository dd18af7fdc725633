"""The exact solvers against worked examples, linear systems and exhaustive search."""

import itertools
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import scipy.sparse
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from support.planning import STUDENT_CSV, create_mdp

import rollick
from rollick import MDP
from rollick.planning import discounted, model, policy_evaluation

METHODS = "auto", "value", "policy"


@pytest.fixture
def student_mdp():
    Path("student.csv").write_text(STUDENT_CSV)
    return MDP.from_table("student.csv")


def test_uniform_policy_values_match_the_lecture(student_mdp):
    values = student_mdp.evaluate("uniform").value_array
    assert values == pytest.approx([-2.31, -1.31, 2.69, 7.38, 0], abs=0.005)


def test_optimal_solution_matches_the_lecture(student_mdp):
    solution = student_mdp.solve()
    expected_values = dict(zip(student_mdp.states, [6, 6, 8, 10, 0], strict=True))
    assert solution.values == pytest.approx(expected_values)
    assert solution.q["Class 3"] == pytest.approx({"study": 10, "pub": 9.4})
    assert solution.error < 1e-6
    assert list(solution.actions.values()) == ["quit", "study", "study", "study"]
    assert student_mdp.evaluate(solution.actions).values == pytest.approx(solution.values)


def test_finite_horizon_policy_depends_on_the_step(student_mdp):
    solution = student_mdp.solve(horizon=2)
    assert solution.value_array == pytest.approx([-1, -1, 8, 10, 0])
    assert [solution.actions_at(step)["Class 2"] for step in (0, 1)] == ["study", "sleep"]
    assert solution.q["Class 3"]["pub"] == pytest.approx(1 - 0.2 + 4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("tolerance", [1e-2, 1e-9])
def test_values_are_within_the_error_bound_and_tolerance(method, tolerance):
    transitions, rewards = np.array([[[1, 0], [0, 1]], [[0.01, 0.99], [1, 0]]]), [[1, 0], [2, 0]]
    expected = np.linalg.solve(np.eye(2) - 0.99 * np.array([[0, 1], [0.01, 0.99]]), [0, 2])
    for matrix in transitions, scipy.sparse.csr_array(transitions.reshape(4, 2)):
        solution = MDP.from_arrays(matrix, rewards).solve(0.99, method=method, tolerance=tolerance)
        assert abs(solution.value_array - expected).max() <= solution.error <= tolerance


@pytest.mark.parametrize("method", METHODS)
def test_tolerance_below_float64_precision_still_gives_a_valid_bound(method):
    mdp = create_mdp(("a", "go", "b", 1, 3e12), ("b", "go", "a", 1, 0))
    solution = mdp.solve(0.5, method=method)
    assert abs(solution.values["a"] - 4e12) <= solution.error
    assert 1e-6 < solution.error < 1


def compute_returns(transitions, rewards, gamma):
    """Return the expected return of a Markov chain over 2 ** 26 steps, by repeated squaring."""
    matrix, returns = gamma * transitions, rewards
    for _ in range(26):
        returns, matrix = returns + matrix @ returns, matrix @ matrix
    return returns


@pytest.mark.parametrize("gamma", [0, 0.9, 1])
def test_random_mdps_match_exhaustive_policy_search(gamma, monkeypatch):
    """Most rewards are 0, which creates ties, and cycles with zero or positive reward."""
    rng, solved_count = np.random.default_rng(0), 0
    monkeypatch.setattr(model, "MIN_ENTRIES_PER_THREAD", 4)
    for trial in range(120):
        for module in discounted, policy_evaluation:
            monkeypatch.setattr(module, "DIRECT_SOLVE_STATE_LIMIT", 1000 * (trial % 2))
        transitions = np.eye(5)[rng.integers(5, size=(5, 2, rng.integers(1, 3)))].mean(2)
        rewards = rng.normal(-0.5, 1, (5, 2)) * (rng.random((5, 2)) < 0.4)
        if trial % 3:
            transitions[4], rewards[4] = 0, 0
        returns_by_policy = {
            policy: compute_returns(transitions[range(5), policy], rewards[range(5), policy], gamma)
            for policy in itertools.product((0, 1), repeat=5)
        }
        expected = np.max(list(returns_by_policy.values()), 0)
        mdp = MDP.from_arrays(transitions, rewards)
        if abs(expected).max() > 1000:
            with pytest.raises(rollick.Error, match="unbounded"):
                mdp.solve(gamma)
            continue
        solution = mdp.solve(gamma, method=METHODS[trial % 5 % 3])
        solved_count += 1
        assert abs(solution.value_array - expected).max() <= solution.error + 1e-7
        assert solution.error <= 1e-6
        policy = tuple(solution.action_array().clip(0))
        assert returns_by_policy[policy] == pytest.approx(expected, abs=2e-6)
    assert 40 < solved_count < 120 + (gamma < 1)


def test_saved_lookup_policy_achieves_the_computed_values():
    mdp = MDP.from_gymnasium("FrozenLake-v1")
    solution = mdp.solve()
    assert solution.values[0] == pytest.approx(14 / 17)
    solution.policy.save("lake")
    policy = rollick.load("lake")
    assert policy.value(np.arange(16)) == pytest.approx(solution.value_array)
    assert mdp.evaluate(policy).values == pytest.approx(solution.values)
    score = rollick.evaluate(policy, "FrozenLake-v1", 600)
    time_limited_value = mdp.evaluate(policy, horizon=100).values[0]
    assert score.mean == pytest.approx(time_limited_value, abs=3 * score.standard_error)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "stay", "a", 1, 1), ("a", "go", "b", 1, 0)], "'a' is unbounded.*positive total"),
        ([("a", "go", "b", 1, 0), ("b", "stay", "b", 1, -1)], "unbounded.*no policy reaches"),
        ([("a", "x", "b", 1, 1), ("b", "x", "a", 1, -1), ("b", "y", "c", 1, 0)], "cancel"),
    ],
)
def test_undiscounted_mdp_without_finite_values_raises(rows, message):
    with pytest.raises(rollick.Error, match=message):
        create_mdp(*rows).solve()


@pytest.mark.parametrize(("cost", "tolerance"), [(1, 1e-6), (1e-9, 1e-6), (0.001, 0.1)])
def test_undiscounted_corridor_matches_the_expected_hitting_time(cost, tolerance):
    """The first action, left, reaches the right end only by slipping in every state."""
    rows = [
        (f"s{index}", action, f"s{max(0, index + direction * sign)}", probability, -cost)
        for index in range(30)
        for action, direction in (("left", -1), ("right", 1))
        for sign, probability in ((1, 0.9), (-1, 0.1))
    ]
    solution = create_mdp(*rows).solve(tolerance=tolerance)
    assert solution.values["s0"] == pytest.approx(-cost * (30 / 0.8 - 0.1 / 0.8**2))


def test_undiscounted_lake_with_very_long_episodes_matches_the_discounted_limit():
    lake = generate_random_map(32, 0.9, seed=4)
    mdp = MDP.from_gymnasium(gym.make("FrozenLake-v1", desc=lake))
    assert mdp.solve().values[0] == pytest.approx(mdp.solve(1 - 1e-9).values[0], abs=1e-4)


def test_gamblers_ruin_with_a_wait_action_has_linear_values():
    """Each state alone is an end component, but no larger set of states is."""
    outcomes = ("bet", 1, 0.5), ("bet", -1, 0.5), ("wait", 0, 1)
    rows = [
        (capital, action, capital + change, probability, capital + change == 200)
        for capital in range(1, 200)
        for action, change, probability in outcomes
    ]
    values = create_mdp(*rows).solve().values
    expected = np.arange(1, 200) / 200
    assert [values[str(capital)] for capital in range(1, 200)] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mdp: mdp.solve(1.5), "gamma must be"),
        (lambda mdp: mdp.solve(horizon=0), "horizon must be"),
        (lambda mdp: mdp.evaluate({"NA": "7"}), "unknown state, action"),
        (lambda mdp: mdp.evaluate({}), "In state 'NA'"),
        (lambda mdp: mdp.solve(horizon=3).policy, "depends on the step"),
    ],
)
def test_invalid_solver_argument_raises(call, message):
    with pytest.raises(rollick.Error, match=message):
        call(create_mdp(("NA", "007", "end", 1, 2)))
