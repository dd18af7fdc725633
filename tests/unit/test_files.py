"""Permissions of atomically written files."""

import os
import stat
from pathlib import Path

import pytest

from rollick.files import write_atomically


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o755, 0o444], ids=oct)
def test_replaced_file_keeps_its_mode(mode):
    path = Path("file")
    path.write_bytes(b"old")
    path.chmod(mode)
    write_atomically(path, b"new")
    assert (path.read_bytes(), get_mode(path)) == (b"new", mode)


def test_new_file_has_same_mode_as_with_open():
    Path("reference").write_bytes(b"")
    write_atomically(Path("file"), b"new")
    assert get_mode("file") == get_mode("reference")


def test_replaced_file_keeps_its_owner_and_group():
    path = Path("file")
    path.write_bytes(b"old")
    # Only root can assign any ids. Other users can assign one of their own groups.
    ids = (1, 1) if os.geteuid() == 0 else (os.geteuid(), max([os.getegid(), *os.getgroups()]))
    os.chown(path, *ids)
    write_atomically(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid) == ids
