"""`rollick site`."""

import functools
from pathlib import Path
from typing import Any

import click

from rollick.cli.command import CommandResult, wrap_command
from rollick.cli.options import (
    compose_decorators,
    create_image_option,
    create_run_directory_option,
    create_table_option,
    drop_unset_options,
    replace_option,
    seed_option,
)
from rollick.cli.outputs import OutputType
from rollick.cli.training import budget_options, train_problem

MAX_PRINTED_PLANTS = 30
METHOD_TITLES = {
    "agent": "Agent",
    "look-ahead": "Agent with look-ahead",
    "greedy": "Greedy baseline",
    "exact": "MILP with hindsight",
}

_rules_options = compose_decorators(
    click.option("--size", default=12, show_default=True, help="Side of a random map, in cells."),
    click.option("--turns", type=int, help="Turns per game. [default: 10]"),
    click.option("--capacity", type=float, help="Units that a plant serves. [default: 25]"),
    click.option("--reach", type=float, help="Service radius in cells. [default: 3]"),
    click.option("--build-cost", type=float, help="Cost to build a plant. [default: 50]"),
    click.option("--running-cost", type=float, help="Cost per plant and turn. [default: 25]"),
    click.option("--margin", type=float, help="Revenue per unit served. [default: 5]"),
    click.option("--penalty", type=float, help="Cost per unit unserved. [default: 1]"),
    click.option("--growth", type=float, help="Mean growth rate of demand per turn, as in 0.05."),
    click.option("--shift", type=float, help="Standard deviation of drift per turn, in cells."),
    seed_option,
)


@click.group()
def site() -> None:
    """Facility location: where and when to build plants."""


@site.command("plan")
@click.argument("file")
@click.option("--capacity", type=float, help="Plant capacity. [default: from FILE, or unlimited]")
@click.option("--build-cost", type=float, help="Fixed cost per plant. [default: from FILE]")
@click.option("--haul-cost", type=float, help="Cost per unit and kilometer. [default: 1]")
@click.option("--reach", type=float, help="Maximum distance in kilometers. [default: unlimited]")
@click.option("--penalty", type=float, help="Cost per unit unserved. [default: all is served]")
@click.option("--seconds", default=60.0, show_default=True, help="Approximate time limit.")
@create_table_option("Write the deliveries: plant, customer and amount.")
@replace_option
@create_image_option("--plot", "Plot the plan")
@functools.partial(wrap_command, needs_jax=False)
def plan_command(
    file: str, seconds: float, out: str | None, replace: bool, plot: str | None, **costs: Any
) -> CommandResult:
    """Find the cheapest plants for FILE, with a proven optimality gap.

    FILE is a table with latitude, longitude and demand, or a capacitated facility location problem
    in the OR-Library or Holmberg layout.
    """
    from rollick import tables
    from rollick.problems import siting

    plan = siting.plan(file, siting.Costs(**drop_unset_options(costs)), seconds=seconds)
    columns = plan.plants()
    plants = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    optimality = f"within {plan.gap:.2%} of the optimum" if plan.gap else "optimal"
    lines = [
        *plan.places.notes,
        f"{len(plants):,} plants at a cost of {plan.cost:,.3f}: proven {optimality}.",
    ]
    if (greedy_cost := plan.baselines["greedy"]) is not None:
        lines.append(f"The greedy baseline costs {greedy_cost:,.3f}.")
    if plan.unserved:
        lines.append(f"A demand of {plan.unserved:,.6g} is unserved.")
    for plant in plants[:MAX_PRINTED_PLANTS]:
        lines.append(f"  {plant['name']!r:<30.30}{plant['served']:>18,.10g}")
    if len(plants) > MAX_PRINTED_PLANTS:
        lines.append("  --json and --out list all plants.")
    if out:
        tables.write(out, plan.deliveries(), replace=replace)
    if plot:
        siting.plot_plan(plan, plot, replace=replace)
    keys = "cost", "gap", "bound", "open", "unserved", "baselines"
    fields = {key: getattr(plan, key) for key in keys}
    return CommandResult("\n".join(lines), fields | {"plants": plants, "notes": plan.places.notes})


@site.command("play")
@click.argument("demand", metavar="[MAP]", required=False)
@_rules_options
@click.option("--agent", metavar="RUN", help="A run from `rollick site train`.")
@click.option("--seconds", type=float, help="Time for look-ahead, and for the MILP. [default: 5]")
@click.option(
    "--animate",
    type=OutputType(".gif"),
    metavar="FILE",
    help="Write the game and its Q-values as a .gif.",
)
@replace_option
@wrap_command
def play_command(
    demand: str | None, animate: str | None, replace: bool, **options: Any
) -> CommandResult:
    """Play the siting game on MAP, a demand grid as .csv or .npy, or on a random map."""
    from rollick.problems import siting

    play_options = drop_unset_options(
        {name: options.pop(name) for name in ("size", "seed", "agent", "seconds")}
    )
    played = siting.play(demand, siting.Rules(**drop_unset_options(options)), **play_options)
    game, profits = played.game, {method: game.profit for method, game in played.games.items()}
    builds = [
        {"turn": turn, "row": action // game.shape[1], "column": action % game.shape[1]}
        for turn, action in enumerate(game.actions, 1)
        if action != game.wait_action
    ]
    lines = [f"The profit is {game.profit:,.0f}, with an upper bound of {played.bound:,.0f}."]
    lines += [
        f"  {title:<28}{profits[method]:>14,.0f}{'  <-' if method == played.method else ''}"
        for method, title in METHOD_TITLES.items()
    ]
    lines += ["Turn {turn}: build at row {row}, column {column}.".format(**x) for x in builds]
    if animate:
        siting.animate(played, animate, replace=replace)
    fields = {"profit": game.profit, "bound": played.bound, "method": played.method}
    return CommandResult("\n".join(lines), fields | {"builds": builds, "baselines": profits})


@site.command("train")
@_rules_options
@click.option("--mixed", is_flag=True, help="Randomize growth and shift across games.")
@budget_options
@create_run_directory_option("site")
@wrap_command
def train_command(size: int, mixed: bool, out: Path | None, **options: Any) -> CommandResult:
    """Train an agent for custom rules on random maps. It can play maps of any size."""
    from rollick.problems.siting import Rules, SitingEnv
    from rollick.problems.siting.training import DEFAULT_AGENT, DEFAULT_STEPS

    train_options = {name: options.pop(name) for name in ("steps", "seconds", "seed")}
    create_env = functools.partial(SitingEnv, Rules(**drop_unset_options(options)), size, mixed)
    return train_problem("site", create_env, DEFAULT_AGENT, DEFAULT_STEPS, out, train_options)
