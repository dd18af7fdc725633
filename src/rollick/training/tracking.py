"""Records a run in MLflow. This module is imported only if `mlflow` is given."""

import contextlib
import json
import math
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rollick.errors import Error, require_extra
from rollick.files import to_path
from rollick.storage.records import RunSummary, StoredRunConfig, to_json_data
from rollick.storage.run_directory import CONFIG_FILE, OPTIONS_FILE, POLICY_FILE

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
# MLflow's default of 7 retries would stall a run for minutes if the server is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
with require_extra("mlflow"):
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param, RunTag

MAX_TEXT_LENGTH = 500  # which every store accepts in a parameter or a tag
_STATUS_BY_REASON = {"error": "FAILED", "interrupted": "KILLED"}
_STORE_LOCK = threading.Lock()  # seeds in threads would create the same tables and experiment


class MlflowTracker:
    """One MLflow run. A failure after it has started becomes a note, and never ends training."""

    def __init__(self, destination: Any):
        """Connect to the store. Call it before opening simulators, which may be slow."""
        self.run_id, self.failure = "", ""
        self._task_names: list[str] = []
        self._logged_values: set[tuple[str, int, float]] = set()
        with _STORE_LOCK, _wrap_store_errors():
            uri, self._artifact_directory = _resolve_destination(destination)
            self._client = MlflowClient(uri)

    def start_run(self, config: StoredRunConfig) -> str:
        """Create the MLflow run, or continue that of `config` if this store has it."""
        self._task_names = [task.name for task in config.tasks]
        with _STORE_LOCK, _wrap_store_errors():
            self.run_id = self._reopen_run(config.mlflow_run_id) or self._create_run(config)
        return self.run_id

    def log_results(self, summaries: Sequence[RunSummary], directory: Path | None) -> None:
        """Log the new values of each task's history, and the run's files once it has stopped."""
        values: dict[tuple[str, int, float], None] = {}  # an ordered set
        timestamp = int(1000 * time.time())
        for task_name, summary in zip(self._task_names, summaries, strict=True):
            prefix = f"{task_name}/" * (len(summaries) > 1)
            rows = list(summary.history)
            if summary.reason and summary.score:
                rows.append({"steps": summary.steps, "score": summary.score["mean"]})
            for row in rows:
                values |= {
                    (_to_key(prefix + name), row["steps"], float(value)): None
                    for name, value in row.items()
                    if name != "steps" and value is not None and math.isfinite(value)
                }
        new_values = [value for value in values if value not in self._logged_values]
        with self._record_failure():
            metrics = [Metric(key, value, timestamp, step) for key, step, value in new_values]
            self._client.log_batch(self.run_id, metrics, synchronous=True)
            self._logged_values.update(new_values)
            if directory and summaries[0].reason:
                for name in POLICY_FILE, OPTIONS_FILE, CONFIG_FILE:
                    if (directory / name).is_file():
                        self._client.log_artifact(self.run_id, str(directory / name))

    def end_run(self, reason: str) -> None:
        with self._record_failure():
            self._client.set_tag(self.run_id, "reason", reason)
            self._client.set_terminated(self.run_id, _STATUS_BY_REASON.get(reason, "FINISHED"))

    def _reopen_run(self, run_id: str | None) -> str | None:
        if not (run_id and re.fullmatch("[0-9a-f]{32}", run_id)):
            return None
        try:
            run = self._client.get_run(run_id)
        except Exception as error:
            if getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        if run.info.lifecycle_stage != "active":
            return None
        self._logged_values = {
            (key, metric.step, metric.value)
            for key in run.data.metrics
            for metric in self._client.get_metric_history(run_id, key)
        }
        self._client.update_run(run_id, status="RUNNING")
        return run_id

    def _create_run(self, config: StoredRunConfig) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or config.name[:200]
        run_id = self._client.create_run(
            self._get_experiment_id(name), run_name=config.run_name
        ).info.run_id
        parameters = {
            "env": ", ".join(self._task_names),
            "agent": config.agent,
            "effort": config.effort,
            "seed": config.seed,
            "envs": config.env_count,
            **config.stop_conditions,
            **config.objective,
            **config.settings,
            **{f"env_kwargs.{name}": value for name, value in config.env_kwargs.items()},
        }
        texts = {
            _to_key(key): value if isinstance(value, str) else json.dumps(value)
            for key, value in to_json_data(parameters).items()
            if value not in (None, {})
        }
        self._client.log_batch(
            run_id,
            params=[Param(key, text[:MAX_TEXT_LENGTH]) for key, text in texts.items()],
            tags=[RunTag(f"version.{name}", text) for name, text in config.versions.items()],
            synchronous=True,
        )
        return run_id

    def _get_experiment_id(self, name: str) -> str:
        if not self._client.get_experiment_by_name(name):
            try:
                return self._client.create_experiment(name, self._artifact_directory)
            except Exception:  # another process may have created it meanwhile
                if not self._client.get_experiment_by_name(name):
                    raise
        experiment = self._client.get_experiment_by_name(name)
        assert experiment
        return experiment.experiment_id

    @contextlib.contextmanager
    def _record_failure(self) -> Iterator[None]:
        try:
            with _wrap_store_errors():
                yield
        except Error as error:
            self.failure = f"The MLflow run may be incomplete. {error}"


def prepare_shared_store(destination: Any) -> Any:
    """Create the store before workers use it, and return a name that is valid for them too."""
    MlflowTracker(destination)
    is_path = isinstance(destination, os.PathLike | str) and not _is_uri(destination)
    return str(to_path(destination).absolute()) if is_path else destination


def _is_uri(destination: Any) -> bool:
    return isinstance(destination, str) and bool(re.match(r"[\w+]{2,}:|databricks$", destination))


def _resolve_destination(destination: Any) -> tuple[str | None, str | None]:
    """Return the tracking URI and the artifact location. None selects MLflow's default."""
    if destination is True or _is_uri(destination):
        return (None if destination is True else destination), None
    if not isinstance(destination, str | os.PathLike):
        raise Error(
            f"mlflow must be a directory, a tracking URI or True, not {destination!r:.100}."
        )
    directory = to_path(destination).absolute()
    directory.mkdir(parents=True, exist_ok=True)
    return f"sqlite:///{directory / 'mlflow.db'}", (directory / "artifacts").as_uri()


def _to_key(name: str) -> str:
    """MLflow accepts only some characters, and no name that looks like a relative path."""
    parts = re.sub(r"[^\w./ -]", "_", name)[:250].split("/")
    return "/".join(part if part.strip(".") and part[:2] != ".." else "_" for part in parts)


@contextlib.contextmanager
def _wrap_store_errors() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # each store raises the exceptions of its own driver
        message = re.sub(r"//[^/@\s]*@", "//", str(error))  # without a URI's credentials
        raise Error(f"MLflow failed: {message:.500}") from error
