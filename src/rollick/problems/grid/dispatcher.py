"""A trained policy together with its dispatch problem. docs/formats.md describes the file."""

import os
from typing import Any

import numpy as np

from rollick.errors import Error, validate_number
from rollick.files import to_path, wrap_read_errors
from rollick.policy import Policy
from rollick.problems.grid.case import create_case, get_case_matrices
from rollick.problems.grid.dispatch import Dispatch
from rollick.problems.grid.environment import ActionTransform, create_spaces, encode_loads
from rollick.problems.grid.local_search import (
    MAX_ITERATIONS,
    improve_controls,
    search_without_agent,
)
from rollick.problems.grid.machines import Machines
from rollick.problems.grid.problem import MAX_LOAD_MW, ControlEvaluation, Loads, Problem
from rollick.problems.grid.simulator import Simulator
from rollick.storage import model_file, policy_file, tensor_file
from rollick.storage.stored_keys import from_stored_fields

DISPATCHER_FILE = "dispatcher.safetensors"
DEFAULT_POLISH_ITERATIONS = 2


class Dispatcher:
    """Computes and verifies set-points for any loads. `train` and `load` create one.

    Args:
        problem: The dispatch problem.
        steering: The action transform, which maps the policy's actions to set-points.
        policy: The trained policy.
    """

    def __init__(self, problem: Problem, steering: ActionTransform, policy: Policy):
        self.problem, self.action_transform, self.policy = problem, steering, policy

    def propose_controls(self, loads: Loads) -> ControlEvaluation:
        """Evaluate the policy's set-points for one or more patterns, without local search."""
        actions = self.policy.act(encode_loads(self.problem, loads))
        controls = self.action_transform.compute_controls(self.problem, loads, actions)
        return self.problem.evaluate_controls(loads, controls)

    def search(self, loads: Loads, polish: int = DEFAULT_POLISH_ITERATIONS) -> ControlEvaluation:
        """Run the local search without the policy. The arguments are those of `dispatch`.

        Returns:
            A named tuple that includes `controls`, `secure`, `cost` and `reward`.
        """
        return search_without_agent(self.problem, loads, polish)

    def dispatch(self, loads: Loads, *, polish: int = DEFAULT_POLISH_ITERATIONS) -> Dispatch:
        """Compute set-points with the policy, and repair or improve them by local search.

        Args:
            loads: One pattern.
            polish: The maximum number of iterations that reduce the cost of a secure dispatch.

        Returns:
            The best dispatch that was found. Check its `secure` property.

        Raises:
            Error: If `loads` has the wrong shape or non-finite values, or `polish` is out of range.
        """
        validate_number("polish", polish, 0, MAX_ITERATIONS, integer=True)
        loads = self._validate_loads(loads)
        proposal = self.propose_controls(loads)
        best = improve_controls(self.problem, loads, proposal, polish)
        method = "agent" if best is proposal else "polished" if proposal.secure else "repaired"
        if not best.secure:  # the loads may be outside the training distribution
            restarted = self.search(loads, polish)
            if restarted.reward > best.reward:
                best, method = restarted, "restarted"
        return Dispatch.from_evaluation(self.problem, loads, best, method if best.secure else None)

    def save(self, path: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write the policy, the case, the machines and the faults to the single file `path`.

        Args:
            path: The file to write.
            replace: Whether to replace a file of another kind. A dispatcher is always replaced.
        """
        problem, simulator = self.problem, self.problem.simulator
        policy_header, weights = policy_file.serialize_policy(self.policy.data)
        header = {
            "name": os.path.basename(problem.case.name),
            "faults": simulator.fault_names,
            "simulator": simulator.settings,
            "loads": [float(problem.lightest), float(problem.heaviest)],
            "policy": policy_header,
        }
        arrays = tensor_file.flatten_tree(
            {"policy": weights, "machines": simulator.machines, "steering": self.action_transform}
        )
        arrays["case"] = model_file.encode_json(get_case_matrices(problem.case))
        model_file.write_model_file(
            model_file.validate_save_path(path, "dispatcher", replace), "dispatcher", header, arrays
        )

    def _validate_loads(self, loads: Any) -> Loads:
        bus_count = len(self.problem.case.bus)
        try:
            values = np.array(loads, float)
        except (TypeError, ValueError):
            values = np.empty(0)
        if values.shape != (2, bus_count) or not (abs(values) < MAX_LOAD_MW).all():
            raise Error(f"loads must be pd and qd, with finite values for all {bus_count} buses.")
        return Loads(*values)


def load(path: str | os.PathLike[str]) -> Dispatcher:
    """Load a dispatcher. The file contains no code.

    Args:
        path: A dispatcher file, or the run directory that contains it.

    Returns:
        The dispatcher, with its case, machines and faults.

    Raises:
        Error: If the file is missing, corrupt or not a dispatcher.
    """
    path = to_path(path)
    if os.path.isdir(path):
        path = path / DISPATCHER_FILE
    with wrap_read_errors(path, "Pass the directory or the file that `rollick grid train` wrote."):
        header, arrays = model_file.read_model_file(path, "dispatcher")
        tensor_file.verify_checksum(header, arrays)
        case = create_case(str(header["name"]), model_file.decode_json(arrays["case"]))
        machines = from_stored_fields(Machines, tensor_file.select_prefix("machines.", arrays))
        simulator = Simulator(case, header["faults"], machines, **header["simulator"])
        problem = Problem(simulator, *header["loads"])
        template = ActionTransform(problem.low, problem.low)
        action_transform = tensor_file.restore_tree(template, arrays, "steering.")
        policy_arrays = tensor_file.select_prefix("policy.", arrays)
        policy = Policy(policy_file.deserialize_policy(header["policy"], policy_arrays))
        if (policy.observation_space, policy.action_space) != create_spaces(problem):
            raise ValueError("the spaces of the policy do not match the case")
    return Dispatcher(problem, action_transform, policy)
