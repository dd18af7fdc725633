from support.helpers import run_python

IMPORT_FOR_TRAINING = """
import importlib.metadata, sys
from rollick.cli.main import main
from rollick.cli.startup import initialize_jax
main.commands["train"]
initialize_jax()
import rollick.training.api
assert list(importlib.metadata.distributions(name="jax"))
print(*sys.modules)
"""


def test_training_command_skips_unused_imports():
    modules = set(run_python("-c", IMPORT_FOR_TRAINING).stdout.split())
    assert "jax" in modules
    assert modules.isdisjoint(["optax", "etils", "scipy", "rich", "rollick.cli.codec"])
