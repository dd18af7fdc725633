"""Chooses the runner for a run."""

from typing import Any

from rollick.envs.protocol import CompiledEnvHandle
from rollick.training.agent_run import AgentRun
from rollick.training.online_run import OnlineRun
from rollick.training.runners.base import Runner
from rollick.training.runners.host import HostRunner
from rollick.training.runners.offline import OfflineRunner


def create_runner(run: AgentRun[Any], seed_batch_size: int | None = None) -> Runner[Any]:
    """Return a runner for `run`, and for up to `seed_batch_size` runs that differ only in seed."""
    if not isinstance(run, OnlineRun):
        return OfflineRunner()
    if isinstance(run.tasks[0].training_pool, CompiledEnvHandle):
        from rollick.training.runners.device import DeviceRunner  # other runs never import it

        if DeviceRunner.supports_run(run):
            return DeviceRunner(run, seed_batch_size)
    return HostRunner()
