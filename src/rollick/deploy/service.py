"""Serves a policy over HTTP."""

import gc
import hmac
import json
import os
import re
import socket
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, NamedTuple, NotRequired, Required

import numpy as np
from gymnasium import spaces

from rollick.errors import Error, require_extra, validate_number
from rollick.policy import Policy, resolve_policy

with require_extra("serve"):
    import uvicorn
    from fastapi import FastAPI, Request
    from fastapi.exceptions import RequestValidationError
    from fastapi.responses import JSONResponse, Response
    from fastapi.routing import APIRoute
    from starlette.datastructures import Headers
    from starlette.middleware.body_limit import RequestBodyLimitMiddleware
    from starlette.types import ASGIApp, Receive, Scope, Send

    from rollick.deploy.schema import (
        MAX_REPORTED_ERRORS,
        convert_to_json,
        create_list_type,
        create_object_type,
        create_space_type,
    )

MAX_BODY_BYTES = 2**22
MAX_BATCH_SIZE = 4096
_JSON_ENCODER = json.JSONEncoder(allow_nan=False, separators=(",", ":"))
_TOKEN_PATTERN = re.compile(r"[!-~]{8,1000}")


def service(policy: Policy | str | os.PathLike[str], token: str) -> ASGIApp:
    """Create an ASGI application that serves actions at `POST /act` and `POST /act/batch`.

    Needs the extra `serve`.

    Args:
        policy: A policy, a policy file or a run directory.
        token: The secret that every request must send, as `Authorization: Bearer TOKEN`.

    Returns:
        The application.

    Raises:
        Error: If `token` is not 8 to 1,000 printable ASCII characters without spaces.
    """
    if not (isinstance(token, str) and _TOKEN_PATTERN.fullmatch(token)):
        raise Error("The token must be 8 to 1,000 ASCII characters, with no spaces.")
    policy = resolve_policy(policy)
    application = RequestBodyLimitMiddleware(_create_application(policy), MAX_BODY_BYTES)
    _precompile_policy(policy)

    async def authenticate_request(scope: Scope, receive: Receive, send: Send) -> None:
        """The token is checked before any of the body is read."""
        handler: ASGIApp = application
        if scope["type"] != "lifespan" and not _has_valid_token(scope, token):
            detail = "Send the service's token in the header 'Authorization: Bearer TOKEN'."
            handler = JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        await handler(scope, receive, send)

    return authenticate_request


def create_listener(host: str, port: int) -> socket.socket:
    """Return a listening TCP socket. Port 0 selects any free port.

    Raises:
        Error: If `host` is empty, `port` is out of range, or the address cannot be bound.
    """
    validate_number("port", port, 0, 65535, integer=True)
    if not host:  # as from an unset shell variable; it would bind every interface
        raise Error("The host is empty. Pass an address, such as 127.0.0.1.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        raise Error(f"Cannot listen on {host}, port {port}: {error}. Choose another.") from error
    # Nagle's algorithm would delay each response by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_server(application: ASGIApp, listener: socket.socket) -> None:
    """Serve `application` on `listener` until SIGINT or SIGTERM."""
    config = uvicorn.Config(
        application, log_level="warning", ws="none", timeout_graceful_shutdown=5
    )
    uvicorn.Server(config).run([listener])


def _has_valid_token(scope: Scope, token: str) -> bool:
    scheme, _, credentials = Headers(scope=scope).get("authorization", "").partition(" ")
    return hmac.compare_digest(credentials.encode(), token.encode()) and scheme.lower() == "bearer"


def _precompile_policy(policy: Policy) -> None:
    """Act once, so that the first request does not wait for compilation."""
    obs_codec, action_codec = policy.data.obs_codec, policy.data.action_codec
    flag_count = sum(action_codec.discrete_action_sizes) if policy.data.mask_source else 0
    action_mask = action_codec.encode_mask([True] * flag_count, 1) if flag_count else None
    rows = np.zeros((1, obs_codec.size), obs_codec.dtype)
    policy.act_on_encoded(rows, np.random.default_rng(0), action_mask, None)


class _GcPausingRequest(Request):
    """Parses JSON with the GC disabled: its passes over a million small lists take a second."""

    async def json(self) -> Any:
        body = await self.body()
        was_gc_enabled = gc.isenabled()
        gc.disable()
        try:
            return json.loads(body)
        finally:
            if was_gc_enabled:
                gc.enable()


class _GcPausingRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        default_handler = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            return await default_handler(_GcPausingRequest(request.scope, request.receive))

        return handle_request


class _BodyTypes(NamedTuple):
    request: Any
    response: Any
    batch_request: Any
    batch_response: Any


def _create_body_types(policy: Policy) -> _BodyTypes:
    def create_batch_type(item_type: Any) -> Any:
        return create_list_type(item_type, 1, MAX_BATCH_SIZE)

    obs_type = create_space_type(policy.observation_space, "Observation")
    action_type = create_space_type(policy.action_space, "Action")
    request, batch_request = (
        {"observation": obs_type},
        {"observations": create_batch_type(obs_type)},
    )
    response, batch_response = {"action": action_type}, {"actions": create_batch_type(action_type)}
    if flag_count := sum(policy.data.action_codec.discrete_action_sizes):
        mask_type = create_list_type(bool, flag_count, flag_count)
        qualifier: Any = Required if policy.needs_mask else NotRequired
        request["mask"] = qualifier[mask_type]
        batch_request["masks"] = qualifier[create_batch_type(mask_type)]
    if policy.memory_size:  # clients keep the recurrent state, so that they never share one
        state_type = create_space_type(spaces.Box(-np.inf, np.inf, (policy.memory_size,)), "Memory")
        request["memory"] = NotRequired[state_type | None]
        batch_request["memories"] = NotRequired[create_batch_type(state_type | None)]
        response["memory"] = state_type
        batch_response["memories"] = create_batch_type(state_type)
    return _BodyTypes(
        request=create_object_type("ActRequest", request),
        response=create_object_type("ActResponse", response),
        batch_request=create_object_type("BatchRequest", batch_request),
        batch_response=create_object_type("BatchResponse", batch_response),
    )


def _create_application(policy: Policy) -> FastAPI:
    body_types = _create_body_types(policy)
    application = FastAPI(
        title="rollick policy",
        description=f"A body of more than {MAX_BODY_BYTES:,} bytes gets the status 413.",
        docs_url=None,  # these pages load third-party scripts
        redoc_url=None,
    )
    application.router.route_class = _GcPausingRoute

    # On the event loop, because acting once is faster than a switch to a thread.
    @application.post("/act", response_model=body_types.response)
    async def act(body: body_types.request) -> Any:  # type: ignore[name-defined]
        actions, states = _compute_actions(
            policy, [body["observation"]], body.get("mask"), [body.get("memory")]
        )
        fields = {"action": convert_to_json(actions[0])}
        if states is not None:
            fields["memory"] = convert_to_json(states[0])
        return JSONResponse(fields)

    # Not async, so FastAPI runs it in a thread: a batch can take seconds to encode or compile.
    @application.post("/act/batch", response_model=body_types.batch_response)
    def act_on_batch(body: body_types.batch_request) -> Any:  # type: ignore[name-defined]
        actions, states = _compute_actions(
            policy, body["observations"], body.get("masks"), body.get("memories")
        )
        fields = f'"actions":{_serialize_batch(actions)}'
        if states is not None:
            fields += f',"memories":{_serialize_batch(states)}'
        return Response(f"{{{fields}}}", media_type="application/json")

    @application.exception_handler(Error)
    async def handle_policy_error(request: Request, error: Error) -> JSONResponse:
        return _create_error_response([{"loc": ["body"], "msg": str(error), "type": "value_error"}])

    @application.exception_handler(RequestValidationError)
    async def handle_invalid_body(request: Request, error: RequestValidationError) -> JSONResponse:
        if isinstance(error.body, bytes):
            detail = "Send the header 'Content-Type: application/json'."
            return JSONResponse({"detail": detail}, 415)
        return _create_error_response(error.errors())

    schema = application.openapi()
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"token": []}]
    return application


def _compute_actions(
    policy: Policy, observations: list[Any], mask: Any, states: list[Any] | None
) -> tuple[list[Any], np.ndarray | None]:
    """Call `Policy.step`, with zeros for each recurrent state that is None."""
    state_size = policy.memory_size
    states = [state or [0] * state_size for state in states] if state_size and states else None
    return policy.step(observations, mask, states)


def _serialize_batch(rows: Iterable[Any]) -> str:
    """Encode a JSON list row by row, because one call for the whole list would hold the GIL."""
    return f"[{','.join(_JSON_ENCODER.encode(convert_to_json(row)) for row in rows)}]"


def _create_error_response(errors: Any) -> JSONResponse:
    """Return a 422 response that omits the input, which can be large or not valid JSON."""
    detail = [
        {"loc": list(map(_sanitize_key, error["loc"])), "msg": error["msg"], "type": error["type"]}
        for error in errors[:MAX_REPORTED_ERRORS]
    ]
    return JSONResponse({"detail": detail}, 422)


def _sanitize_key(key: str | int) -> str | int:
    return key[:100].encode(errors="replace").decode() if isinstance(key, str) else key
