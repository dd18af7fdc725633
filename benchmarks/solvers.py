"""Exact solvers from a cold process, against QuantEcon and pymdptoolbox. See docs/benchmarks.md."""

import json
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
import scipy.sparse

GAMMA, TOLERANCE, ACTION_COUNT = 0.99, 1e-6, 4
CASES = ("random", 10_000), ("grid", 10_000), ("random", 10**6), ("grid", 10**6)
METHODS = {"quantecon": ("mpi", "pi", "vi"), "mdptoolbox": ("ValueIteration", "PolicyIteration")}
MAX_TOOLBOX_STATES = 10_000  # pymdptoolbox makes dense copies
TIMEOUT_SECONDS = 100


def create_mdp(kind: str, states: int) -> tuple:
    """Return transitions, [state * action, state], and rewards, [state, action].

    Each action has three successors: random states, or the neighbors in a stochastic gridworld.
    """
    rng, pair_count = np.random.default_rng(0), states * ACTION_COUNT
    if kind == "random":
        next_states = rng.integers(states, size=(pair_count, 3))
        probabilities = rng.dirichlet(np.ones(3), pair_count)
    else:
        side = round(states**0.5)
        state, action = np.divmod(np.arange(pair_count)[:, None], ACTION_COUNT)
        directions = (action + np.array([0, 1, 3])) % 4
        row = (state // side + np.array([0, 1, 0, -1])[directions]).clip(0, side - 1)
        column = (state % side + np.array([1, 0, -1, 0])[directions]).clip(0, side - 1)
        next_states = row * side + column
        probabilities = np.tile([0.8, 0.1, 0.1], (pair_count, 1))
    row_offsets = np.arange(0, 3 * pair_count + 1, 3, np.int32)
    csr_arrays = probabilities.ravel(), next_states.ravel().astype(np.int32), row_offsets
    transitions = scipy.sparse.csr_matrix(csr_arrays, (pair_count, states))
    transitions.sum_duplicates()
    return transitions, rng.normal(size=(states, ACTION_COUNT))


def solve_mdp(library: str, method: str, directory: str) -> np.ndarray:
    transitions = scipy.sparse.load_npz(f"{directory}/transitions.npz")
    rewards = np.load(f"{directory}/rewards.npy")
    if library == "rollick":
        import rollick

        return (
            rollick.MDP.from_arrays(transitions, rewards)
            .solve(GAMMA, tolerance=TOLERANCE)
            .value_array
        )
    if library == "quantecon":
        from quantecon.markov import DiscreteDP

        mdp = DiscreteDP(
            rewards.ravel(), transitions, GAMMA, *np.divmod(np.arange(rewards.size), ACTION_COUNT)
        )
        return mdp.solve(method, epsilon=TOLERANCE, max_iter=10**6).v
    import mdptoolbox.mdp

    options = {"epsilon": TOLERANCE} if method == "ValueIteration" else {}
    transitions_by_action = [transitions[action::ACTION_COUNT] for action in range(ACTION_COUNT)]
    solver = getattr(mdptoolbox.mdp, method)(transitions_by_action, rewards, GAMMA, **options)
    solver.run()
    return np.array(solver.V)


def time_solver(library: str, method: str, directory: str, timeout: float) -> dict:
    from launch import acquire_timing_lock, get_python_path

    with acquire_timing_lock():
        start_time = time.monotonic()
        command = [get_python_path(library), __file__, library, method, directory]
        try:
            result = json.loads(subprocess.check_output(command, timeout=timeout)) | {
                "reached": True
            }
        except subprocess.TimeoutExpired:
            result = {"reached": False}
        return dict(
            library=library,
            method=method,
            seconds=round(time.monotonic() - start_time, 2),
            **result,
        )


def main() -> None:
    from launch import append_result, delete_results, load_results

    delete_results("solvers", library="rollick")
    for kind, states in CASES:
        with tempfile.TemporaryDirectory() as directory:
            transitions, rewards = create_mdp(kind, states)
            scipy.sparse.save_npz(f"{directory}/transitions.npz", transitions, compressed=False)
            np.save(f"{directory}/rewards.npy", rewards)
            case = dict(kind=kind, states=states)
            for _ in range(3):
                append_result(
                    "solvers", case | time_solver("rollick", "auto", directory, TIMEOUT_SECONDS)
                )
            for library, methods in METHODS.items():
                is_stored = bool(load_results("solvers", library=library, **case))
                if is_stored or (library == "mdptoolbox" and states > MAX_TOOLBOX_STATES):
                    continue
                timeout = TIMEOUT_SECONDS
                for method in methods:  # each times out at the best time so far
                    append_result(
                        "solvers",
                        case | (result := time_solver(library, method, directory, timeout)),
                    )
                    timeout = min(timeout, result["seconds"])


if __name__ == "__main__":
    if len(sys.argv) == 4:
        values = solve_mdp(*sys.argv[1:])
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(json.dumps(dict(peak_mb=megabytes, sample=values[:: len(values) // 5].tolist())))
    else:
        main()
