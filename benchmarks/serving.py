"""Latency and throughput of `rollick serve` on loopback, with every response verified."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from urllib.parse import urlsplit

import numpy as np
from launch import append_result, delete_results

import rollick

ENV_IDS = "CartPole-v1", "HalfCheetah-v5"
CLIENT_COUNTS, REQUEST_COUNT = (1, 32), 32_000


async def send_requests(server_info: dict, bodies: list[bytes]) -> list[tuple[float, bytes]]:
    """Send requests sequentially on one connection, and return each latency and response.

    This writes HTTP directly, since a client library would use more CPU than the server.
    """
    address, results = urlsplit(server_info["url"]), []
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    request_head = (
        f"POST /act HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Type: application/json\r\n"
    )
    request_head += f"Authorization: Bearer {server_info['token']}\r\n"
    for body in bodies:
        send_time = time.perf_counter()
        writer.write(f"{request_head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        headers = await reader.readuntil(b"\r\n\r\n")
        response = await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
        results.append((time.perf_counter() - send_time, response))
    writer.close()
    return results


async def measure_server(
    env_id: str, policy: rollick.Policy, server_info: dict, client_count: int
) -> None:
    shape = (REQUEST_COUNT, *policy.observation_space.shape)
    observations = np.random.default_rng(0).normal(0, 0.3, shape).tolist()
    bodies = [json.dumps({"observation": obs}).encode() for obs in observations]
    requests_per_client, start_time = REQUEST_COUNT // client_count, time.perf_counter()
    results_by_client = await asyncio.gather(
        *(
            send_requests(server_info, bodies[start : start + requests_per_client])
            for start in range(0, REQUEST_COUNT, requests_per_client)
        )
    )
    seconds = time.perf_counter() - start_time
    latencies, responses = zip(
        *(result for client_results in results_by_client for result in client_results), strict=True
    )
    mismatch_count = sum(
        json.loads(response) != {"action": np.asarray(policy.act(obs)).tolist()}
        for response, obs in zip(responses, observations, strict=True)
    )
    median_ms, p99_ms = (round(1000 * q, 2) for q in np.quantile(latencies, [0.5, 0.99]).tolist())
    result = dict(env_id=env_id, clients=client_count, requests=REQUEST_COUNT, wrong=mismatch_count)
    result |= dict(per_second=round(REQUEST_COUNT / seconds), median_ms=median_ms, p99_ms=p99_ms)
    append_result("serving", result)


def main() -> None:
    for env_id in ENV_IDS:
        delete_results("serving", env_id=env_id)
        policy = rollick.train(env_id, steps=12_000).last
        with tempfile.TemporaryDirectory() as directory:
            policy.save(path := f"{directory}/policy")
            command = [sys.executable, "-m", "rollick", "serve", path, "--port", "0", "--json"]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
                try:
                    server_info = json.loads(server.stdout.readline())
                    for client_count in CLIENT_COUNTS:
                        asyncio.run(measure_server(env_id, policy, server_info, client_count))
                finally:
                    server.terminate()


if __name__ == "__main__":
    main()
