from support.helpers import run_python

COMPILE_WITH_CACHE = """
from rollick.backend import compile_function, enable_compilation_cache
enable_compilation_cache()
print(compile_function(lambda x: 2 * x)(21))
"""


def test_truncated_compilation_cache_entry_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    run_python("-c", COMPILE_WITH_CACHE)
    (entry,) = (tmp_path / "rollick").iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    process = run_python("-c", COMPILE_WITH_CACHE)
    assert process.stdout.strip() == "42" and "cache" not in process.stderr
    assert entry.stat().st_size > 100
