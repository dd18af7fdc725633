"""`rollick report`."""

from pathlib import Path

import click

from rollick.cli.command import CommandResult, wrap_command
from rollick.cli.options import replace_option
from rollick.cli.outputs import OutputType


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option(
    "--out",
    type=OutputType(".html", ".htm", is_deferred=True),
    metavar="FILE",
    help="The HTML file. [default: report.html, in RUN if there is only one]",
)
@click.option("--env", help="The environment to record, if it is not a registered id.")
@click.option(
    "--video/--no-video", default=True, help="Record videos of the best policies. [default: on]"
)
@replace_option
@wrap_command
def report(
    runs: tuple[str, ...], out: str | None, env: str | None, video: bool, replace: bool
) -> CommandResult:
    """Write one HTML page about one or more run directories."""
    import rollick
    from rollick.report.page import REPORT_FILE

    out = out or str(Path("." if len(runs) > 1 else runs[0], REPORT_FILE))
    findings = rollick.write_report(runs, out, env, video=video, replace=replace)
    lines = [f"{name}: {text}" for name, texts in findings.items() for text in texts]
    return CommandResult(
        "\n".join([*lines, f"Report: {out}"]), {"report": out, "findings": findings}
    )
