"""A Ray cluster of two nodes on loopback, and an environment that fails in its workers."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym


class FailingCartPoleEnv(gym.Wrapper):
    """At step 40 in a worker it "dies", "hangs" or "raises", if `trigger_path` exists.

    If `fails_once` is set, the first failure deletes that file.
    """

    def __init__(self, failure, trigger_path, driver_pid, fails_once=True):
        super().__init__(gym.make("CartPole-v1"))
        self.failure, self.trigger_path = failure, Path(trigger_path)
        self.driver_pid, self.fails_once, self.step_count = driver_pid, fails_once, 0

    def step(self, action):
        self.step_count += 1
        if self.step_count == 40 and os.getpid() != self.driver_pid:
            with contextlib.suppress(FileNotFoundError):
                self.trigger_path.unlink() if self.fails_once else self.trigger_path.stat()
                if self.failure == "dies":
                    os.kill(os.getpid(), signal.SIGKILL)
                time.sleep(1000) if self.failure == "hangs" else 1 / 0
        return self.env.step(action)


@contextlib.contextmanager
def start_two_node_cluster(env_vars):
    """Yield its address. The nodes exit when their standard input closes."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], env=env_vars, cwd="/", **pipes) as nodes:
        yield nodes.stdout.readline().strip()


if __name__ == "__main__":
    from ray.cluster_utils import Cluster

    from rollick.distributed.cluster import disable_api_server

    sys.path.pop(0)
    resources = {"num_cpus": 0, "object_store_memory": 10**8}
    with disable_api_server():
        cluster = Cluster(
            True, head_node_args=resources | {"include_dashboard": False}, enable_token_auth=False
        )
        cluster.add_node(**resources)
    print(cluster.address, flush=True)
    sys.stdin.read()
    cluster.shutdown()
