"""`rollick serve`."""

import functools
import ipaddress
import secrets

import click

from rollick.cli.command import CommandResult, wrap_command
from rollick.cli.options import task_option


@click.command()
@click.argument("policy")
@task_option
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=int, default=8000, show_default=True, help="0 selects any free port.")
@click.option(
    "--token",
    envvar="ROLLICK_TOKEN",
    show_envvar=True,
    help="The bearer token that clients must send. By default one is generated and printed.",
)
@wrap_command
def serve(policy: str, task: str | None, host: str, port: int, token: str | None) -> CommandResult:
    """Serve the actions of POLICY, a run directory or a policy file, over HTTP."""
    import rollick
    from rollick.deploy.service import create_listener, run_server

    generated_token = secrets.token_urlsafe(32) if token is None else None
    application = rollick.service(rollick.load(policy, task), generated_token or token or "")
    listener = create_listener(host, port)
    address, port = listener.getsockname()[:2]
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    lines = [f"Serving POST {url}/act. The schema is at {url}/openapi.json."]
    if generated_token:
        lines.append(f"Token: {generated_token}")
    if not ipaddress.ip_address(address).is_loopback:
        lines.append("Other machines can reach this, unencrypted. Put a TLS proxy in front of it.")
    start_server = functools.partial(run_server, application, listener)
    return CommandResult(
        "\n".join(lines), {"url": url, "token": generated_token}, continuation=start_server
    )
