"""`rollick export`."""

import click

from rollick.cli.command import CommandResult, wrap_command
from rollick.cli.options import replace_option, task_option
from rollick.cli.outputs import OutputType


@click.command()
@click.argument("policy")
@click.argument("file", type=OutputType(".onnx", is_deferred=True))
@task_option
@replace_option
@wrap_command
def export(policy: str, file: str, task: str | None, replace: bool) -> CommandResult:
    """Export POLICY, a run directory or a policy file, to the ONNX model FILE."""
    import rollick

    source = policy if task is None else rollick.load(policy, task)
    graph = rollick.export(source, file, replace=replace).graph
    from rollick.deploy.export import format_value_info

    lines = [
        *(f"Input {format_value_info(value)}" for value in graph.input),
        *(f"Output {format_value_info(value)}" for value in graph.output),
        f"Model: {file}",
    ]
    fields = {
        "model": file,
        "inputs": [value.name for value in graph.input],
        "outputs": [value.name for value in graph.output],
    }
    return CommandResult("\n".join(lines), fields)
