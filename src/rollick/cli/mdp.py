"""The `rollick mdp` commands."""

import functools
import math
import os
import re
from typing import TYPE_CHECKING, Any

import click

from rollick.cli.command import CommandResult, wrap_command
from rollick.cli.options import (
    compose_decorators,
    create_table_option,
    drop_unset_options,
    replace_option,
)
from rollick.cli.outputs import OutputType

if TYPE_CHECKING:
    from rollick.planning.mdp import MDP
    from rollick.planning.solution import Solution

MAX_PRINTED_STATES = 40
COLUMN_HELP = {
    "state": "The state column, if it has another name. COL is a name or a one-based number.",
    "action": "The action column.",
    "next_state": "The next-state column.",
    "probability": "The transition probability column.",
    "reward": "The reward column.",
    "cost": "A cost column, instead of --reward. The reward is its negative.",
}

_solver_options = compose_decorators(
    click.argument("source"),
    click.option("--gamma", type=float, default=1, show_default=True, help="The discount factor."),
    click.option("--horizon", type=int, help="The number of steps. [default: infinite]"),
    click.option(
        "--method",
        type=click.Choice(["auto", "value", "policy"]),
        default="auto",
        help="Value or policy iteration. [default: auto, modified policy iteration]",
    ),
    click.option(
        "--tolerance", type=float, default=1e-6, show_default=True, help="The target error bound."
    ),
    click.option("--q", "include_q", is_flag=True, help="Include the Q-values in --json."),
    create_table_option("Write the result to a file or DATABASE#TABLE."),
    replace_option,
    *(
        click.option(f"--{role.replace('_', '-')}", metavar="COL", help=text)
        for role, text in COLUMN_HELP.items()
    ),
    functools.partial(wrap_command, needs_jax=False),
)


@click.group()
def mdp() -> None:
    """Solve a Markov decision process with a known model."""


@mdp.command()
@click.option(
    "--save",
    type=OutputType(".safetensors", model_kind="policy"),
    metavar="FILE",
    help="Also write the policy as a .safetensors file.",
)
@_solver_options
def solve(
    source: str, save: str | None, include_q: bool, out: str | None, replace: bool, **options: Any
) -> CommandResult:
    """Compute the optimal value and action of each state.

    SOURCE is a table with the columns state, action, next_state, probability and reward: a file,
    DATABASE#TABLE or DATABASE#QUERY. It can also be a Gymnasium toy-text id, such as FrozenLake-v1.
    """
    solution = _load_mdp(source, options).solve(**options)
    if save:
        solution.policy.save(save, replace=replace)
    return _report_solution(solution, solution.actions, include_q, out, replace)


@mdp.command()
@click.option(
    "--policy",
    metavar="TABLE",
    default="uniform",
    show_default=True,
    help="A table with the columns state, action and optionally probability.",
)
@_solver_options
def evaluate(
    source: str, policy: str, include_q: bool, out: str | None, replace: bool, **options: Any
) -> CommandResult:
    """Compute the value of each state under a fixed policy. SOURCE is as for solve."""
    from rollick.planning.sources import read_policy_table

    model = _load_mdp(source, options)
    target_policy = (
        policy if policy == "uniform" else read_policy_table(policy, model.states, model.actions)
    )
    return _report_solution(model.evaluate(target_policy, **options), None, include_q, out, replace)


def _load_mdp(source: str, options: dict[str, Any]) -> "MDP":
    """Load `source`. Removes the column options from `options`."""
    from rollick.planning.mdp import MDP

    columns = drop_unset_options({role: options.pop(role) for role in COLUMN_HELP})
    is_table = columns or os.path.exists(source) or re.search(r"#|://|^[^:]*\.[^:]*$", source)
    return MDP.from_table(source, **columns) if is_table else MDP.from_gymnasium(source)


def _report_solution(
    solution: "Solution",
    actions: dict[Any, Any] | None,
    include_q: bool,
    out: str | None,
    replace: bool,
) -> CommandResult:
    """Write the table `out`, if any, and return the text and JSON output."""
    from rollick import tables

    values = solution.values
    error_bound = solution.error if solution.error < math.inf else None
    fields: dict[str, Any] = {"gamma": solution.gamma, "error_bound": error_bound, "values": values}
    columns = {"state": map(str, values), "value": solution.value_array}
    if actions is not None:
        fields["policy"] = actions
        columns["action"] = (str(actions.get(state, "")) for state in values)
    if include_q:
        fields["q"] = solution.q
    if out:
        tables.write(out, columns, replace=replace)
    return CommandResult(_format_solution(solution, actions), fields)


def _format_solution(solution: "Solution", actions: dict[Any, Any] | None) -> str:
    printed_states = solution.mdp.states[:MAX_PRINTED_STATES]
    rows = [("State", "Value", "Action")]
    for state in printed_states:
        action = (actions or {}).get(state, "(terminal)")
        rows.append((_escape_name(state), f"{solution.values[state]:.6g}", _escape_name(action)))
    width = max(len(row[0]) for row in rows)
    lines = [
        f"{state:{width}}  {value:>12}" + ("" if actions is None else f"  {action}")
        for state, value, action in rows
    ]
    if omitted_count := len(solution.values) - len(printed_states):
        lines.append(f"{omitted_count:,} more states are omitted. Use --json or --out for all.")
    if solution.error < math.inf:
        lines.append(f"The error of each value is at most {solution.error:.2g}.")
    else:
        lines.append(
            "No error bound is proven: near-optimal policies take too long to terminate. "
            "Set --gamma below 1."
        )
    return "\n".join(lines)


def _escape_name(name: Any) -> str:
    return repr(str(name))[1:-1]
