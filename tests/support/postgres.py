"""A private PostgreSQL server for tests."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest


@contextlib.contextmanager
def run_postgres_server():
    """Yield the URL of a server that listens only on a Unix socket in a temporary directory."""
    initdb = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb"))
    if not initdb and not os.environ.get("CI"):
        pytest.skip("PostgreSQL is not installed")
    user = "nobody" if os.geteuid() == 0 else None  # the server does not run as root
    with tempfile.TemporaryDirectory() as directory:
        shutil.chown(directory, user or os.geteuid())

        def run_program(program, *arguments):
            command = Path(initdb).with_name(program), "-D", f"{directory}/data", *arguments
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        options = f"-k {directory} -c listen_addresses="
        run_program("pg_ctl", "-w", "-l", "log", "-o", options, "start")
        try:
            yield f"postgresql://tester:secret@/postgres?host={directory}"
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")
