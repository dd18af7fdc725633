"""Time and peak memory of each command and public function, at one size and at ten times that."""

import argparse
import importlib
import json
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jobs
from launch import TableRows, append_result, delete_results, load_results

AREAS = [module.name for module in pkgutil.iter_modules(jobs.__path__)]
RESULT_FILENAME = "answer.json"


def load_jobs(area: str) -> list[jobs.Job]:
    return importlib.import_module(f"jobs.{area}").JOBS


def prepare_and_run_job(area: str, index: int, size: int) -> None:
    """Prepare a job in a child process, and write the outcome to `RESULT_FILENAME`.

    A function is timed here. For a command, the outcome is its arguments, so that the parent can
    time it in another process that starts cold.
    """
    prepared = load_jobs(area)[index].prepare(size)
    if callable(prepared):
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident size
        start_time = time.monotonic()
        prepared()
        seconds = time.monotonic() - start_time
        kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        prepared = dict(seconds=round(seconds, 3), peak_mb=int(kilobytes) // 1024)
    Path(RESULT_FILENAME).write_text(json.dumps(prepared))


def time_python_process(arguments: list[str], directory: str, cache_name: str) -> dict:
    environ = os.environ | dict(XDG_CACHE_HOME=f"{directory}/{cache_name}")
    environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    with tempfile.TemporaryFile("w+") as output:
        start_time = time.monotonic()
        streams = dict(stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=directory, env=environ, **streams
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start_time
        if status:
            output.seek(0)
            raise RuntimeError(f"{arguments} failed:\n{output.read()[-2000:]}")
    return dict(seconds=round(seconds, 3), peak_mb=usage.ru_maxrss // 1024)


def measure_job(area: str, index: int, size: int) -> dict:
    with tempfile.TemporaryDirectory() as directory:
        child_arguments = [os.path.abspath(__file__), "--child", json.dumps([area, index, size])]
        time_python_process(child_arguments, directory, ".preparation-cache")
        child_result = json.loads(Path(directory, RESULT_FILENAME).read_text())
        if isinstance(child_result, list):
            return time_python_process(
                ["-m", "rollick", *child_result], directory, ".command-cache"
            )
        return child_result


def build_timings_table() -> TableRows:
    yield "Command or function", "Input size", "Seconds", "Peak MB", "At 10x: seconds", "Peak MB"
    for result in sorted(load_results("timings"), key=lambda result: result["name"]):
        figures = [
            figure
            for measurement in result["runs"]
            for figure in (f"{measurement['seconds']:.2f}", f"{measurement['peak_mb']:,}")
        ]
        yield f"`{result['name']}`", f"{result['size']:,} {result['unit']}", *figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--areas", nargs="+", choices=AREAS, default=AREAS)
    parser.add_argument("--only", default="", help="run the jobs whose names contain this text")
    parser.add_argument("--dry", action="store_true", help="print results without storing them")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return prepare_and_run_job(*json.loads(arguments.child))
    for area in arguments.areas:
        for index, job in enumerate(load_jobs(area)):
            if arguments.only not in job.name:
                continue
            runs = [measure_job(area, index, size) for size in (job.size, 10 * job.size)]
            result = dict(name=job.name, unit=job.unit, size=job.size, runs=runs)
            if arguments.dry:
                print(result, flush=True)
            else:
                delete_results("timings", name=job.name, unit=job.unit)
                append_result("timings", result)


if __name__ == "__main__":
    main()
