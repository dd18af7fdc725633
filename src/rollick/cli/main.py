"""The `rollick` command. Subcommands import JAX only when they run, so `--help` is fast."""

import importlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import click

# In workflow order. Each name is that of a module in `rollick.cli`, and of the command in it.
_MODULE_BY_COMMAND = {
    {"evaluate": "eval", "self_play": "self-play"}.get(name, name): name
    for name in (
        "check", "train", "resume", "tune", "evaluate", "ensemble", "report", "export", "serve",
        "mdp", "self_play", "gomoku", "bandit", "grid", "codec", "site", "triage", "refer", "nas",
    )
}  # fmt: skip


class LazyCommands(Mapping[str, click.Command]):
    """Imports each command on access, so that a run pays only for its own."""

    def __getitem__(self, name: str) -> Any:
        module_name = _MODULE_BY_COMMAND[name]
        return getattr(importlib.import_module(f"rollick.cli.{module_name}"), module_name)

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULE_BY_COMMAND)

    def __len__(self) -> int:
        return len(_MODULE_BY_COMMAND)


class RootGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the commands in workflow order, without truncating their summaries."""
        for command in self.commands.values():
            command.short_help = command.get_short_help_str(limit=200)
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        """With --json, also print click's usage errors as JSON."""
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if as_json:
                click.echo(json.dumps({"error": error.format_message()}))
            raise


@click.group(
    cls=RootGroup,
    commands=LazyCommands(),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="rollick")
def main() -> None:
    """Train a good policy for any Gymnasium environment, without tuning."""
