"""The HTTP service, started by `rollick serve` on a loopback port."""

import concurrent.futures
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import threading

import httpx
import numpy as np
import pydantic
import pytest
from starlette.testclient import TestClient
from support.helpers import TESTS_DIRECTORY, run_command
from support.mutations import mutate_json

import rollick
from rollick.deploy.schema import create_space_type

POLICY_PATH = TESTS_DIRECTORY / "fixtures/format-1-sac.safetensors"


OBS = {"x": [[1, 2], [3, -4.5]], "y": [5, [0, 1]]}


@contextlib.contextmanager
def start_server(cache_directory, **environ):
    with subprocess.Popen(
        [sys.executable, "-m", "rollick", "serve", POLICY_PATH, "--port", "0", "--json"],
        stdout=subprocess.PIPE,
        env=os.environ | environ | {"XDG_CACHE_HOME": str(cache_directory)},
    ) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0 and not process.stdout.read()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with start_server(tmp_path_factory.mktemp("server-cache")) as server_info:
        assert server_info["url"].startswith("http://127.0.0.1:") and len(server_info["token"]) > 40
        headers = {"Authorization": f"Bearer {server_info['token']}"}
        with httpx.Client(
            base_url=server_info["url"], headers=headers, timeout=60, trust_env=False
        ) as http_client:
            yield http_client


def test_concurrent_and_batched_requests_match_act(client):
    policy, rng = rollick.load(POLICY_PATH), np.random.default_rng(0)
    observations = [OBS | {"x": rng.normal(size=(2, 2)).tolist()} for _ in range(320)]
    with concurrent.futures.ThreadPoolExecutor(32) as executor:
        responses = executor.map(
            lambda obs: client.post("/act", json={"observation": obs}), observations
        )
    expected = [[part.tolist() for part in policy.act(obs)] for obs in observations]
    assert [response.json()["action"] for response in responses] == expected
    batch = client.post("/act/batch", json={"observations": observations}).json()["actions"]
    np.testing.assert_allclose(batch, expected, atol=1e-4)


def test_service_selects_only_legal_actions(client):
    mask = [False, True, True, False, False]
    response = client.post("/act", json={"observation": OBS, "mask": mask})
    assert response.json()["action"][0] == [2, -1]


def test_mask_without_legal_action_returns_422(client):
    response = client.post("/act/batch", json={"observations": [OBS], "masks": [[False] * 5]})
    assert response.status_code == 422 and "no legal action" in response.text


@pytest.mark.parametrize("header", [b"", b"Bearer", b"Bearer wrong", b"Bearer \xff", b"Basic YTpi"])
def test_invalid_token_returns_401_on_every_route(client, header):
    for method, path in ("POST", "/act"), ("GET", "/openapi.json"), ("GET", "/nothing"):
        response = client.request(method, path, headers={"Authorization": header})
        assert response.status_code == 401 and response.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"observation": OBS | {"x": [[1, 2, 3], [4, 5, 6]]}}, "at most 2 items"),
        ({"observation": OBS | {"x": [1, 2]}}, "valid list"),
        ({"observation": OBS | {"x": [[1, 2], [3, "4"]]}}, "valid number"),
        ({"observation": OBS | {"x": [[1, 2], [3, float("nan")]]}}, '"x",1,1'),
        ({"observation": OBS | {"x": [[1, 2], [3, 1e300]]}}, '"x",1,1'),
        ({"observation": OBS | {"y": [7, [0, 1]]}}, "less than or equal to 6"),
        ({"observation": {"x": OBS["x"]}}, '"y"'),
        ({"observation": OBS, "masc": []}, "masc"),
        ({"observation": OBS, "\ud800": 1}, "body"),
        ([], "dictionary"),
        ("{", "JSON"),
        ("[" * 100_000, "pars"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_invalid_body_returns_short_error_with_cause(client, body, message):
    text = body if isinstance(body, str) else json.dumps(body)
    response = client.post("/act", content=text, headers={"Content-Type": "application/json"})
    assert (
        response.status_code in (400, 422)
        and message in response.text
        and len(response.text) < 2000
    )


def test_mutated_body_never_causes_server_error(client):
    rng, mask, headers = random.Random(0), [True] * 5, {"Content-Type": "application/json"}
    bodies = {
        "/act": {"observation": OBS, "mask": mask},
        "/act/batch": {"observations": [OBS, OBS], "masks": [mask, mask]},
    }
    statuses = {
        client.post(path, content=json.dumps(mutate_json(body, rng)), headers=headers).status_code
        for path, body in [*bodies.items()] * 100
    }
    assert statuses == {200, 422}


def test_missing_content_type_returns_415(client):
    response = client.post("/act", content=json.dumps({"observation": OBS}))
    assert response.status_code == 415 and "application/json" in response.text


def test_oversized_body_returns_413(client):
    assert client.post("/act", content=b" " * (2**22 + 1)).status_code == 413
    assert client.post("/act", content=iter([b" " * 2**20] * 5)).status_code == 413


def test_oversized_batch_returns_422(client):
    response = client.post("/act/batch", json={"observations": [OBS] * 4097})
    assert response.status_code == 422 and "at most 4096" in response.text


def test_openapi_schema_describes_observation_space(client):
    schema = client.get("/openapi.json").json()
    x, y = schema["components"]["schemas"]["Observation"]["properties"].values()
    assert (x["minItems"], x["items"]["maxItems"], x["items"]["items"]["type"]) == (2, 2, "number")
    assert y["prefixItems"][0] == {"type": "integer", "minimum": 4, "maximum": 6}
    assert schema["security"] == [{"token": []}]


def test_token_from_environment_is_accepted_and_not_printed(tmp_path):
    with start_server(tmp_path, ROLLICK_TOKEN="open-sesame") as server_info:
        headers = {"Authorization": "bearer open-sesame"}
        response = httpx.get(f"{server_info['url']}/openapi.json", headers=headers, trust_env=False)
        assert response.status_code == 200 and server_info["token"] is None


def test_serve_rejects_port_in_use(client):
    port = client.base_url.port
    assert "Cannot listen" in run_command("serve", POLICY_PATH, "--port", port, status=2).stderr


def test_serve_rejects_empty_token():
    assert "token must be" in run_command("serve", POLICY_PATH, "--token", "", status=2).stderr


@pytest.mark.parametrize(
    ("path", "create_body", "location"),
    [
        ("/act", lambda keys: {"observation": OBS} | keys, []),
        ("/act", lambda keys: {"observation": keys | OBS}, ["observation"]),
        ("/act/batch", lambda keys: {"observations": [OBS, keys | OBS]}, ["observations", 1]),
    ],
)
def test_many_unknown_keys_return_422_with_first_five(client, path, create_body, location):
    response = client.post(path, json=create_body(dict.fromkeys(map(str, range(330_000)), 0)))
    assert response.status_code == 422
    expected = [["body", *location, key] for key in "01234"]
    assert [error["loc"] for error in response.json()["detail"]] == expected


def test_validation_error_count_is_independent_of_unknown_key_count():
    obs_type = create_space_type(rollick.load(POLICY_PATH).observation_space, "Observation")
    with pytest.raises(pydantic.ValidationError) as exception_info:
        pydantic.TypeAdapter(obs_type).validate_python(dict.fromkeys(map(str, range(999))) | OBS)
    assert exception_info.value.error_count() == 5


def test_service_responds_while_batch_is_computed():
    batch_started, batch_released = threading.Event(), threading.Event()

    class BlockingPolicy(rollick.Policy):
        def step(self, observations, mask=None, memory=None):
            if len(observations) > 1:
                batch_started.set()
                assert batch_released.wait(60)
            return super().step(observations, mask, memory)

    application = rollick.service(BlockingPolicy(rollick.load(POLICY_PATH).data), "x" * 8)
    with (
        TestClient(application, headers={"Authorization": "Bearer xxxxxxxx"}) as client,
        concurrent.futures.ThreadPoolExecutor(1) as executor,
    ):
        batch = executor.submit(client.post, "/act/batch", json={"observations": [OBS] * 2})
        assert batch_started.wait(60)
        assert client.post("/act", json={"observation": OBS}).status_code == 200
        batch_released.set()
        assert len(batch.result().json()["actions"]) == 2
