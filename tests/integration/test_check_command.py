"""`rollick check`."""

import json
import shutil

from support.helpers import TESTS_DIRECTORY, run_command


def test_check_command_exits_0_without_findings():
    assert "No problems found" in run_command("check", "CartPole-v1", "--steps", 500).stdout


def test_check_command_exits_1_and_prints_findings_as_json():
    shutil.copy(TESTS_DIRECTORY / "support/envs.py", "my_envs.py")
    process = run_command("check", "my_envs.py:ContinuousControlEnv", "--json", status=1)
    result = json.loads(process.stdout)
    assert result["findings"][0]["kind"] == "endless" and result["random_score"] is None
