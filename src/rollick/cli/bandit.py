"""The `rollick bandit` commands."""

import functools
import os
from typing import TYPE_CHECKING, Any

import click

from rollick.cli.command import CommandResult, wrap_command
from rollick.cli.options import (
    CountType,
    compose_decorators,
    create_settings_option,
    create_table_option,
    plot_option,
    replace_option,
    seed_option,
)
from rollick.cli.outputs import OutputType
from rollick.errors import Error

if TYPE_CHECKING:
    from rollick.bandits import Log
    from rollick.bandits.learners import Learner

BASELINE_NAMES = "greedy", "popular", "random"
LEARNER_NAMES = "linucb", "thompson", "logistic", *BASELINE_NAMES
MAX_PRINTED_USERS = 20


def _create_list_option(name: str, metavar: str, help: str) -> Any:
    def split_values(
        ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
    ) -> list[str]:
        return [part.strip() for value in values for part in value.split(",") if part.strip()]

    return click.option(name, multiple=True, callback=split_values, metavar=metavar, help=help)


table_options = compose_decorators(
    click.option("--users", metavar="TABLE", help="A table of user ids and features."),
    click.option("--items", metavar="TABLE", help="A table of item ids and features."),
)
log_options = compose_decorators(
    click.option("--action", metavar="COL", help="The item. COL is a name or a one-based number."),
    click.option("--reward", metavar="COL", help="The reward: a number or an event code."),
    _create_list_option("--rewarded", "CODES", "The event codes that count as a reward."),
    click.option("--propensity", metavar="COL", help="The item's probability in its slot."),
    click.option("--assume-uniform", is_flag=True, help="The logging policy was uniform."),
    click.option("--visit", metavar="COL", help="The session id. A visit is never split."),
    click.option("--time", metavar="COL", help="The impression's time: a number or a date."),
    click.option("--position", metavar="COL", help="The slot, from 0 or 1."),
    click.option("--user", metavar="COL", help="The user id, for joining --users."),
    table_options,
    _create_list_option("--user-columns", "COLS", "User features, as in age,taste_*."),
    _create_list_option("--item-columns", "COLS", "Item features."),
    _create_list_option("--as-text", "COLS", "Numeric features to treat as categorical."),
)
settings_option = create_settings_option("Change a setting of the learner, as in epsilon=0.05.")
learner_option = click.option(
    "--learner", type=click.Choice(LEARNER_NAMES, False), help="The algorithm. [default: linucb]"
)
top_option = click.option(
    "-k", "--top", "k", type=int, default=1, show_default=True, help="The slate length."
)
report_without_jax = functools.partial(wrap_command, needs_jax=False)


@click.group()
def bandit() -> None:
    """Train contextual bandits on logged data, and evaluate them off-policy."""


@bandit.command()
@click.argument("log")
@click.option(
    "--out",
    type=OutputType(".safetensors", model_kind="recommender", is_deferred=True),
    metavar="FILE",
    help="The model. [default: recommender.safetensors, or as --update]",
)
@replace_option
@learner_option
@settings_option
@click.option("--update", metavar="MODEL", help="Continue training a saved model.")
@log_options
@report_without_jax
def fit(
    log: str,
    out: str | None,
    replace: bool,
    learner: str | None,
    settings: dict[str, Any],
    update: str | None,
    **options: Any,
) -> CommandResult:
    """Fit a recommender to LOG: a file, DATABASE#TABLE or DATABASE#QUERY."""
    from rollick import bandits
    from rollick.files import to_path, validate_output_suffix
    from rollick.storage.model_file import validate_model_output

    if update and (learner or settings):
        raise Error("--update keeps the model's learner and settings. Omit --learner and --set.")
    path = validate_output_suffix(out or update or "recommender.safetensors", ".safetensors")
    is_update = update is not None and path.absolute() == to_path(update).absolute()
    validate_model_output(path, "recommender", replace=replace or is_update, inputs=[log])
    recommender = bandits.load(update) if update else None
    configured_learner = _create_learner(learner, settings)
    logged_data = bandits.read_log(log, like=recommender, **options)
    if recommender:
        new_row_count = recommender.learn(logged_data)
    else:
        recommender, new_row_count = bandits.fit(logged_data, configured_learner), len(logged_data)
    recommender.save(path, replace=replace)

    diagnostics, item_count = recommender.diagnostics(), len(recommender.items)
    lines = [f"Learned {new_row_count:,} impressions of {item_count:,} items.", *logged_data.notes]
    if skipped_count := len(logged_data) - new_row_count:
        lines.append(
            f"Skipped {skipped_count:,} impressions that the model was already trained on, "
            "including any later clicks on them."
        )
    if "r_hat" in diagnostics:
        lines.append(
            "Acceptance rate {acceptance_rate:.2f}, maximum R-hat {r_hat:.3f}.".format(
                **diagnostics
            )
        )
    fields = {"model": str(path), "learned": new_row_count, "items": item_count, **diagnostics}
    fields |= {"columns": logged_data.columns, "notes": logged_data.notes}
    return CommandResult(
        "\n".join([_format_columns(logged_data), *lines, f"Model: {path}"]), fields
    )


@bandit.command()
@click.argument("model")
@top_option
@table_options
@click.option("--user", "user_ids", metavar="ID", multiple=True, help="Only this id of --users.")
@click.option("--with", "values", metavar="NAME=VALUE", multiple=True, help="A new user's feature.")
@click.option(
    "--seed", type=int, help="For tests only: a reused seed invalidates the propensities."
)
@create_table_option("Write one row for each recommended item.")
@replace_option
@report_without_jax
def recommend(
    model: str,
    k: int,
    users: str | None,
    items: str | None,
    user_ids: tuple[str, ...],
    values: tuple[str, ...],
    seed: int | None,
    out: str | None,
    replace: bool,
) -> CommandResult:
    """Recommend a slate for each of --users, or for one user. --items limits the candidates."""
    from rollick import bandits, tables
    from rollick.bandits import serving

    if (user_ids and not users) or (values and users) or not all("=" in pair for pair in values):
        raise Error("Pass either --users TABLE, optionally with --user ID, or --with NAME=VALUE.")
    recommender = bandits.load(model, seed=seed)
    candidates = serving.import_item_table(recommender, items) if items else None
    if users:
        slates = serving.recommend_for_users(recommender, users, user_ids, k, candidates)
    else:
        user = serving.parse_user_features(recommender, dict(pair.split("=", 1) for pair in values))
        slates = {"": recommender.recommend(user, k, among=candidates)}
    if out:
        tables.write(out, serving.tabulate_slates(slates), replace=replace)
    lines = [
        (f"{name!r}: " if users else "") + ", ".join(map("{!r} ({:.3g})".format, *slate))
        for name, slate in list(slates.items())[:MAX_PRINTED_USERS]
    ]
    if omitted_count := len(slates) - len(lines):
        lines.append(f"{omitted_count:,} more users are omitted. Use --json or --out for all.")
    records = [{"user": name or None, **slate._asdict()} for name, slate in slates.items()]
    return CommandResult("\n".join(lines), {"recommendations": records})


@bandit.command()
@click.argument("log")
@click.option(
    "--policy",
    default="linucb",
    show_default=True,
    help="uniform; a saved model; or a learner to fit to earlier visits: "
    f"{', '.join(LEARNER_NAMES)}.",
)
@settings_option
@click.option("-k", "--top", "k", type=int, help="The slate length. [default: as in the log]")
@click.option(
    "--holdout",
    type=float,
    default=0.5,
    show_default=True,
    help="The fraction of visits to evaluate a learner on.",
)
@click.option(
    "--split",
    type=click.Choice(["time", "visit"]),
    help="Hold out the latest visits, or random ones. [default: time, if known]",
)
@plot_option
@seed_option
@log_options
@replace_option
@report_without_jax
def evaluate(
    log: str, policy: str, settings: dict[str, Any], plot: str | None, replace: bool, **options: Any
) -> CommandResult:
    """Estimate a policy's value from LOG, and compare it with the logging policy."""
    from rollick import bandits

    evaluation_options = {name: options.pop(name) for name in ("k", "holdout", "split", "seed")}
    policy_name, recommender = policy.lower(), None
    if policy_name not in ("uniform", *LEARNER_NAMES):
        if settings or not os.path.lexists(os.path.expanduser(policy)):
            raise Error(
                "--policy must be uniform, a saved model with no --set, or one of "
                f"{', '.join(LEARNER_NAMES)}; got {policy!r:.100}."
            )
        recommender = bandits.load(policy)
    learner_name = "random" if policy_name == "uniform" else policy_name
    target_policy = recommender or _create_learner(learner_name, settings)
    logged_data = bandits.read_log(log, like=recommender, **options)
    evaluation = bandits.evaluate(logged_data, target_policy, **evaluation_options)
    if plot:
        bandits.plot(evaluation.curves, plot, replace=replace)
    fields = evaluation.as_dict() | {"columns": logged_data.columns}
    return CommandResult(f"{_format_columns(logged_data)}\n{evaluation}", fields)


@bandit.command()
@click.argument("source", required=False)
@click.option("--label", metavar="COL", help="SOURCE is a classification table with this label.")
@learner_option
@settings_option
@top_option
@click.option(
    "--steps",
    type=CountType(),
    help="The number of visits. [default: all, or 10,000 synthetic ones]",
)
@click.option(
    "--catalogue", type=int, default=20, show_default=True, help="The number of synthetic items."
)
@click.option(
    "--context",
    type=int,
    default=5,
    show_default=True,
    help="The number of synthetic user features.",
)
@create_table_option("Write the learner's log.")
@replace_option
@plot_option
@seed_option
@log_options
@report_without_jax
def simulate(
    source: str | None,
    label: str | None,
    learner: str | None,
    settings: dict[str, Any],
    catalogue: int,
    context: int,
    out: str | None,
    replace: bool,
    plot: str | None,
    **options: Any,
) -> CommandResult:
    """Run a learner and the baselines online, updating them after every visit.

    With no SOURCE the users are synthetic. A log is replayed. With --label, each row of a table is
    a user, and only the item that is its label has a reward.
    """
    from rollick import bandits, tables

    run_options = {name: options.pop(name) for name in ("steps", "k", "seed")}
    main_learner = _create_learner(learner, settings)
    if source is None:
        if label or any(options.values()):
            raise Error("Column and table options require a SOURCE.")
        world = bandits.World.made_up(catalogue, context, run_options["seed"])
    elif label:
        world = bandits.World.from_labels(
            source, label, options["user_columns"], options["as_text"]
        )
    else:
        world = bandits.World.from_log(bandits.read_log(source, **options))
    baselines = {
        name: _create_learner(name, {}) for name in BASELINE_NAMES if name != main_learner.name
    }
    learners = {main_learner.name: main_learner} | baselines
    runs = {
        name: bandits.simulate(world, candidate, **run_options)
        for name, candidate in learners.items()
    }
    if out:
        tables.write(out, runs[main_learner.name].log, replace=replace)
    if plot:
        bandits.plot({name: run.curve for name, run in runs.items()}, plot, replace=replace)
    lines = [f"{name:9} {run}" for name, run in runs.items()]
    return CommandResult("\n".join(lines), {name: run.as_dict() for name, run in runs.items()})


def _create_learner(name: str | None, settings: dict[str, Any]) -> "Learner":
    from rollick.bandits import learners

    return learners.LEARNERS[name or "linucb"](**settings)


def _format_columns(log: "Log") -> str:
    names_by_role = {role: [name] for role, name in log.columns.items()}
    names_by_role["user features"] = list(log.user_features)
    names_by_role["item features"] = list(log.item_features)
    entries = (
        f"{', '.join(names):.200} ({role})" for role, names in names_by_role.items() if names
    )
    return f"Columns: {'; '.join(entries)}."
