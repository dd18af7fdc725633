"""Trains whole seeds on Ray workers, which need not share a file system with the driver."""

import concurrent.futures
import dataclasses
import functools
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rollick.distributed.cluster import ClusterConfig
from rollick.distributed.jobs import create_executor
from rollick.distributed.serialization import serialize_callable
from rollick.envs.source import make_serializable
from rollick.errors import Error
from rollick.files import write_atomically
from rollick.policy import load
from rollick.storage.run_directory import CONFIG_FILE, LOCK_FILE, get_seed_directory
from rollick.training.api import train
from rollick.training.callbacks import CommandChannel, to_callback_list
from rollick.training.results import Progress, Run, connect_progress

FileContents = dict[str, bytes]  # by path, relative to the run directory


class RemoteSeedLauncher(NamedTuple):
    envs: list[Any]
    agent: Any
    options: dict[str, Any]  # of `train`
    directory: Path | None
    cluster: ClusterConfig

    def train_new_seeds(self, seeds: Sequence[int]) -> dict[int, Run]:
        """Train those of `seeds` that have not begun, and save each directory as its run ends."""
        options = dict(self.options)
        callbacks = to_callback_list(options.get("on_progress"))
        options["on_progress"] = remote_callbacks = list(filter(_can_run_on_worker, callbacks))
        if (eval_env := options.get("eval_env")) is not None:
            eval_envs = eval_env if isinstance(eval_env, list) else [eval_env]
            options["eval_env"] = [*map(make_serializable, eval_envs)]
        if options.get("mlflow"):
            from rollick.training.tracking import prepare_shared_store

            options["mlflow"] = prepare_shared_store(options["mlflow"])
        for name in "transfer", "warm_start":
            if isinstance(options.get(name), str | os.PathLike):
                options[name] = load(options[name])
        if not (new_seeds := [seed for seed in seeds if not self._has_begun(seed)]):
            return {}
        envs = [*map(make_serializable, self.envs)]
        job = functools.partial(_train_on_worker, envs, self.agent, options, bool(self.directory))
        worker_count = min(self.cluster.worker_count, len(new_seeds))
        runs, errors = {}, []
        with create_executor(
            job, dataclasses.replace(self.cluster, worker_count=worker_count)
        ) as submit:
            for future in concurrent.futures.as_completed([*map(submit, new_seeds)]):
                if error := future.exception():  # the other seeds are still worth saving
                    errors.append(error)
                    continue
                run = self._save_run_files(*future.result())
                runs[run.seed] = run
                for callback in callbacks:
                    # The commands of a callback that ran on the worker have taken effect there.
                    channel = CommandChannel(
                        (lambda _: None) if callback in remote_callbacks else None
                    )
                    callback(connect_progress(_create_final_progress(run), channel))
        if errors:
            raise errors[0]
        return runs

    def _has_begun(self, seed: int) -> bool:
        if self.directory is None:
            return False
        return os.path.lexists(get_seed_directory(self.directory, seed) / CONFIG_FILE)

    def _save_run_files(self, run: Run, files: FileContents) -> Run:
        if seed_directory := self.directory and get_seed_directory(self.directory, run.seed):
            # The configuration goes last, since it marks a run as begun.
            for name in sorted(files, key=CONFIG_FILE.__eq__):
                write_atomically(seed_directory / name, files[name])
        return dataclasses.replace(run, out=seed_directory)


def _can_run_on_worker(callback: Any) -> bool:
    if getattr(callback, "is_display", False):
        return False
    try:
        serialize_callable(callback)
    except Error:
        return False
    return True


def _train_on_worker(
    envs: list[Any], agent: Any, options: dict[str, Any], is_saved: bool, seed: int
) -> tuple[Run, FileContents]:
    with tempfile.TemporaryDirectory(prefix="rollick-") as directory:
        run = train(envs, agent, seed=seed, out=directory if is_saved else None, **options)
        return run, {
            str(path.relative_to(directory)): path.read_bytes()
            for path in Path(directory).rglob("*")
            if path.is_file() and path.name != LOCK_FILE
        }


def _create_final_progress(run: Run) -> Progress:
    return Progress(
        seed=run.seed,
        steps=run.steps,
        seconds=run.seconds,
        episodes=0,
        train_return=None,
        score=run.score,
        target=run.target,
        policy=run.policy,
        notes=(),
        select_by=run.objective.select_by,
    )
