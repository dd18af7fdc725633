"""`rollick grid`."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from rollick.cli.command import CommandResult, wrap_command
from rollick.cli.grid_dispatch import (
    EXIT_UNSOLVED,
    MAX_PRINTED_ROWS,
    dispatch_command,
    train_and_evaluate,
)
from rollick.cli.options import (
    CountType,
    compose_decorators,
    create_run_directory_option,
    create_settings_option,
    drop_unset_options,
    plot_option,
    replace_option,
    seed_option,
)

if TYPE_CHECKING:
    from rollick.problems.grid import Case, Simulator
    from rollick.problems.grid.flow import PowerFlow


def _create_unsolved_result(status: str, message: str) -> CommandResult:
    fields = {"status": status, "converged": False, "stable": False, "message": message}
    return CommandResult(message, fields, EXIT_UNSOLVED)


def _add_case_argument(command: Callable[..., CommandResult]) -> Callable[..., None]:
    """Pass the parsed CASE to `command`, and report an islanded network as unsolved."""

    @functools.wraps(command)
    def run_command(case: str, **options: Any) -> CommandResult:
        from rollick.problems.grid import Islanded, read_case

        try:
            return command(read_case(case), **options)
        except Islanded as error:
            return _create_unsolved_result("islanded", str(error))

    return click.argument("case")(wrap_command(run_command))


_fault_options = compose_decorators(
    click.option(
        "--fault",
        "faults",
        multiple=True,
        required=True,
        metavar="BUS:FROM-TO",
        help="The faulted bus, and the line that is tripped. May be repeated.",
    ),
    click.option("--clear", type=float, help="Fault clearing time in seconds. [default: 0.1]"),
    click.option("--seconds", type=float, help="Simulated time per fault. [default: 10]"),
    click.option("--machines", metavar="TABLE", help="Machine parameters: bus, h and xd."),
    click.option("--reactance", type=float, help="Fault reactance in per unit. [default: 0.001]"),
    click.option("--frequency", type=float, help="System frequency in hertz. [default: 60]"),
)


def _create_simulator(case: "Case", options: dict[str, Any]) -> "Simulator":
    """Pop the values of `_fault_options` from `options`."""
    from rollick.problems.grid import Simulator, read_machines

    settings = {name: options.pop(name) for name in ("clear", "seconds", "reactance", "frequency")}
    machines = read_machines(case, options.pop("machines"))
    return Simulator(case, options.pop("faults"), machines, **drop_unset_options(settings))


@click.group(commands=[dispatch_command])
def grid() -> None:
    """Power flow, transient stability and secure dispatch.

    CASE is case39 or a MATPOWER .m file.
    """


@grid.command("flow")
@_add_case_argument
def flow_command(case: "Case") -> CommandResult:
    """Solve the AC power flow of CASE, and check its limits."""
    import numpy as np

    from rollick.problems.grid import power_flow
    from rollick.problems.grid.flow import DIVERGED_MESSAGE

    flow = power_flow(case)
    if not flow.converged:
        return _create_unsolved_result("diverged", DIVERGED_MESSAGE)
    lines, fields = _summarize_flow(case, flow)
    buses = zip(case.bus.number, flow.voltage, flow.generation, strict=True)
    fields["buses"] = {
        str(number): {
            "voltage": abs(voltage),
            "angle_deg": float(np.angle(voltage, deg=True)),
            "generation_mw": power.real,
            "generation_mvar": power.imag,
        }
        for number, voltage, power in buses
    }
    return CommandResult("\n".join(lines), fields)


@grid.command("simulate")
@_fault_options
@click.option("--critical", is_flag=True, help="Also compute the critical clearing time.")
@plot_option
@replace_option
@_add_case_argument
def simulate_command(
    case: "Case", critical: bool, plot: str | None, replace: bool, **options: Any
) -> CommandResult:
    """Simulate the transient stability of CASE after each fault."""
    from rollick.problems.grid.flow import DIVERGED_MESSAGE
    from rollick.problems.grid.plots import plot_swing_curves

    simulator = _create_simulator(case, options)
    result = simulator.run()
    if not result.flow.converged:
        return _create_unsolved_result("diverged", DIVERGED_MESSAGE)
    lines, fields = _summarize_flow(case, result.flow)
    clearing_times = simulator.critical_clearing() if critical else None
    faults = {}
    for index, name in enumerate(simulator.fault_names):
        peak, lost_at = result.peak_spread_deg[index], result.lost_at[index]
        faults[name] = fault = {
            "stable": bool(result.stable[index]),
            "peak_spread_deg": peak,
            "lost_at": _to_json_number(lost_at),
        }
        if fault["stable"]:
            text = f"stable; the peak rotor angle separation is {peak:.1f} degrees."
        else:
            text = f"unstable; synchronism is lost after {lost_at:.2f} s."
        if clearing_times is not None:
            fault["critical_clearing"] = _to_json_number(clearing_times[index])
            text += f" {_format_clearing_time(clearing_times[index])}"
        lines.append(f"Fault {name}: {text}")
    if plot:
        plot_swing_curves(
            simulator.curves(),
            simulator.fault_names,
            simulator.machines.buses,
            plot,
            replace=replace,
        )
    worst_fault = max(faults.values(), key=lambda fault: fault["peak_spread_deg"])
    return CommandResult("\n".join(lines), fields | worst_fault | {"faults": faults})


@grid.command("train")
@_fault_options
@click.option("--lightest", type=float, help="Minimum load, relative to CASE. [default: 0.7]")
@click.option("--heaviest", type=float, help="Maximum load, relative to CASE. [default: 1.2]")
@click.option("--agent", metavar="NAME", help="sac, ddpg, td3 or ppo. [default: sac]")
@create_settings_option("Override a setting of the agent, as in keep_best=true.")
@click.option(
    "--steps", type=CountType(), help="Load patterns to train on. [default: 100,000 or 10 minutes]"
)
@click.option("--minutes", type=click.FloatRange(0), help="Maximum training time.")
@seed_option
@create_run_directory_option("CASE")
@_add_case_argument
def train_command(case: "Case", **options: Any) -> CommandResult:
    """Train a dispatcher for CASE that keeps it stable after each fault.

    --minutes limits the training time. --seconds is the length of each simulation.
    """
    from rollick.problems.grid import Problem

    load_range = drop_unset_options({name: options.pop(name) for name in ("lightest", "heaviest")})
    return train_and_evaluate(Problem(_create_simulator(case, options), **load_range), **options)


def _summarize_flow(case: "Case", flow: "PowerFlow") -> tuple[list[str], dict[str, Any]]:
    """Return the text lines and the JSON fields."""
    from rollick.problems import grid

    violations = grid.violations(case, flow)
    lines = [f"The slack output is {flow.slack_mw:.4f} MW, and losses are {flow.losses_mw:.4f} MW."]
    lines += [*map(str, violations[:MAX_PRINTED_ROWS])] or ["No static limit is violated."]
    if len(violations) > MAX_PRINTED_ROWS:
        lines.append(f"--json lists {len(violations) - MAX_PRINTED_ROWS:,} more violations.")
    return lines, {
        "status": "solved",
        "converged": True,
        "slack_mw": flow.slack_mw,
        "losses_mw": flow.losses_mw,
        "violations": [violation._asdict() for violation in violations],
    }


def _format_clearing_time(seconds: float) -> str:
    if math.isnan(seconds):
        return "It is unstable at every clearing time."
    if math.isinf(seconds):
        return "It is stable at every clearing time tested, up to one second."
    return f"The critical clearing time is {seconds:.3f} s."


def _to_json_number(value: float) -> float | None:
    return round(float(value), 6) if math.isfinite(value) else None
