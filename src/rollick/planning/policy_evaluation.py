"""Exact policy evaluation: the solution of the linear system `(I - gamma * P) v = r`."""

import numpy as np
import scipy.sparse

from rollick.planning.model import SparseTransitionModel

DIRECT_SOLVE_STATE_LIMIT = 1000
MAX_KRYLOV_ITERATIONS = 150
MAX_KRYLOV_RESTARTS = 3


def solve_policy_values(
    chain: SparseTransitionModel, gamma: float, initial_values: np.ndarray | None = None
) -> np.ndarray:
    """Return the state values of a Markov chain, shape [state].

    BiCGSTAB converges quickly on fast-mixing chains, whose LU factors fill in. On slow-mixing
    chains the reverse holds. Large chains therefore try BiCGSTAB first, and then sparse LU.

    Args:
        chain: A model with one row for each state.
        gamma: Discount factor.
        initial_values: Starting point for BiCGSTAB, shape [state].
    """
    from scipy.sparse import linalg

    system = scipy.sparse.eye_array(chain.state_count, format="csr") - gamma * chain.probabilities
    if chain.state_count > DIRECT_SOLVE_STATE_LIMIT:
        values = np.zeros(chain.state_count) if initial_values is None else initial_values
        # BiCGSTAB's recursive residual drifts, so each restart recomputes the true residual.
        for _ in range(MAX_KRYLOV_RESTARTS):
            residual = chain.rewards - system @ values
            residual_norm = abs(residual).max()
            if residual_norm <= 4 * chain.bound_rounding_error(values):
                return values
            with np.errstate(all="ignore"):
                correction, has_failed = linalg.bicgstab(
                    system, residual / residual_norm, rtol=1e-8, maxiter=MAX_KRYLOV_ITERATIONS
                )
            if has_failed:
                break
            values = values + residual_norm * correction
    return np.atleast_1d(linalg.spsolve(system.tocsc(), chain.rewards))
