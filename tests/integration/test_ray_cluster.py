"""Runs on real Ray clusters: one with two nodes, and a private one."""

import functools
import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest
from support.cluster import FailingCartPoleEnv, start_two_node_cluster
from support.collection import ClockEnv, CollectorDriver, assert_rollouts_equal
from support.dependent_envs import OffsetRewardEnv, SharedSimulatorEnv
from support.envs import AllFeaturesEnv
from support.helpers import are_weights_equal, mark_extra, run_python

import rollick
from rollick.distributed.cluster import LOOPBACK_ENV_VARS, ClusterConfig
from rollick.distributed.env_pool import open_remote_env
from rollick.distributed.serialization import serialize_callable
from rollick.distributed.worker import RayWorker
from rollick.envs import staggering
from rollick.envs.info import InfoSpec
from rollick.envs.source import bind_env_kwargs

AGENT = rollick.A2C(width=8)
TRIGGER_PATH = Path("trigger")
ENV_FILE_SOURCE = """
import gymnasium as gym
from helper import NAME

class MyEnv(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make(NAME))
"""

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster(cache_home):
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as directory:
        patch.setenv("RAY_TMPDIR", directory)
        settings = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",
            "RAY_AUTH_MODE": "disabled",
        }
        cache = {"JAX_COMPILATION_CACHE_DIR": str(cache_home / "rollick")}
        for name, value in (LOOPBACK_ENV_VARS | settings | cache).items():
            patch.setenv(name, value)
        with start_two_node_cluster(os.environ) as address:
            yield address
            if ray := sys.modules.get("ray"):
                ray.shutdown()


def create_failing_factory(failure, fails_once=True):
    TRIGGER_PATH.touch()
    trigger_path = TRIGGER_PATH.resolve()
    return functools.partial(FailingCartPoleEnv, failure, trigger_path, os.getpid(), fails_once)


@pytest.mark.extra
def test_costs_attributes_and_staggering_survive_a_lost_worker(cluster, monkeypatch):
    monkeypatch.setattr(staggering, "MIN_LONG_EPISODE_STEPS", 16)
    monkeypatch.setattr(staggering, "MAX_START_INTERVAL", 32)
    source = bind_env_kwargs(ClockEnv, {"length": 70})
    config = ClusterConfig.from_arguments(1, cluster, None)
    options = {"features": (), "info_spec": InfoSpec.from_arguments(None, ["load"])}

    def collect_rollouts(failure_index):
        with open_remote_env(source, 4, lambda _: 4, config, **options) as handle:
            driver = CollectorDriver(handle, rollick.A2C(width=4, rollout_steps=32))
            for level in range(20):
                if level == failure_index:
                    handle.pool.workers[0].stop_actor()
                driver.collector.set_env_attributes({"level": level})
                yield driver.collect_rollout()
            assert handle.pool.get_seen_info_keys() == {"load", "is_success"}

    pairs = list(zip(list(collect_rollouts(9)), collect_rollouts(None), strict=True))
    for level, (rollout, expected) in enumerate(pairs):
        assert_rollouts_equal(rollout, expected)
        t = rollout.next_obs[..., 0]
        assert (rollout.next_obs[..., 1] == level).all()
        np.testing.assert_array_equal(rollout.episode_costs[..., 0], t * (t + 1) / 2)
    assert len(set(t[0])) == 4


@pytest.mark.parametrize("failure", ["dies", mark_extra("hangs")])
def test_lost_worker_is_replaced_without_changing_results(cluster, failure):
    options = {"steps": 1001, "envs": 4, "cluster": cluster, "timeout": 3}
    create_env = create_failing_factory(failure)
    recovered = rollick.train(create_env, AGENT, workers=2, **options)
    assert not TRIGGER_PATH.exists() and any("replaced" in note for note in recovered.notes)
    expected = rollick.train(create_env, AGENT, workers=2, **options)
    assert are_weights_equal(recovered.last, expected.last)
    assert recovered.steps == 1001 and recovered.score == expected.score


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("raises", r"(?s)ZeroDivisionError.*cluster.py.*1 / 0"),
        mark_extra("hangs", "timeout of 1 s"),
    ],
)
def test_env_that_always_fails_ends_the_run(cluster, failure, message):
    with pytest.raises(rollick.Error, match=message):
        rollick.train(
            create_failing_factory(failure, fails_once=False),
            AGENT,
            steps=999,
            envs=2,
            workers=1,
            cluster=cluster,
            timeout=1,
        )


@pytest.mark.extra
@pytest.mark.parametrize("agent", [rollick.A2C(memory=True, width=8), rollick.DQN(width=8)])
def test_statistics_with_all_features_do_not_depend_on_worker_count(cluster, agent):
    envs = [
        functools.partial(AllFeaturesEnv, masks=masks, goals=True) for masks in ("info", "method")
    ]
    one, three = (
        rollick.train(envs, agent, steps=1500, envs=4, workers=count, cluster=cluster)
        for count in (1, 3)
    )
    for policies in zip(one.last.tasks.values(), three.last.tasks.values(), strict=True):
        normalizers = (policy.data.weights.obs_scaling[0][:2] for policy in policies)
        np.testing.assert_allclose(*normalizers, rtol=1e-6)
    assert one.steps == three.steps == 1500


@pytest.mark.extra
def test_each_transition_is_learned_once_despite_lost_worker(cluster, recording_agent):
    agent, rollouts = recording_agent
    run = rollick.train(
        create_failing_factory("dies"), agent, steps=2048, envs=4, workers=2, cluster=cluster
    )
    steps = jax.tree.map(lambda *fields: np.concatenate(fields), *rollouts)
    rows, is_done = steps.obs.reshape(-1, 4), steps.terminated | steps.truncated
    assert len(np.unique(rows, axis=0)) == len(rows)
    assert ((steps.obs[1:] == steps.next_obs[:-1]).all(2) != is_done[:-1]).all()
    np.testing.assert_allclose(run.last.data.weights.obs_scaling[0].mean, rows.mean(0), atol=1e-3)


@pytest.mark.extra
def test_killed_run_of_env_file_resumes_on_more_workers(cluster):
    Path("helper.py").write_text("NAME = 'CartPole-v1'")
    Path("my_env.py").write_text(ENV_FILE_SOURCE)
    command = "-m rollick train my_env.py:MyEnv --agent a2c --set width=8 --envs 4 --steps 1e9"
    command += f" --out run --workers 1 --cluster {cluster}"
    with subprocess.Popen([sys.executable, *command.split()]) as driver:
        while not Path("run/checkpoint.safetensors").exists():
            assert driver.poll() is None
            time.sleep(0.05)
        driver.kill()
    record_path = Path("run/record.json")
    saved_steps = json.loads(record_path.read_text())["steps"] if record_path.exists() else 0
    run = rollick.resume(
        "run", "my_env.py:MyEnv", steps=saved_steps + 600, workers=2, cluster=cluster
    )
    assert run.steps == saved_steps + 600 and not any("fresh" in note for note in run.notes)


def test_variable_set_by_the_program_reaches_workers(cluster, monkeypatch):
    def change_variable(progress):
        monkeypatch.setattr(OffsetRewardEnv, "class_offset", 7)

    options = {"workers": 1, "cluster": cluster, "on_progress": change_variable}
    assert rollick.train(OffsetRewardEnv, AGENT, steps=300, **options).score.mean == 7


@pytest.mark.extra
def test_shared_simulator_gets_one_instance_per_worker(cluster):
    run = rollick.train(SharedSimulatorEnv, AGENT, steps=300, workers=2, cluster=cluster)
    assert "2 instances on 2 workers" in run.notes[0] and "share state" in run.notes[0]


def get_node_id_and_module_value():
    import namespace_package.local_package
    import ray

    return ray.get_runtime_context().get_node_id(), namespace_package.local_package.NAME


def test_workers_on_both_nodes_import_modules_that_are_not_on_disk(cluster, monkeypatch):
    source_path = Path("project/namespace_package/local_package/__init__.py")
    source_path.parent.mkdir(parents=True)
    source_path.write_text("NAME = 'sent'")
    monkeypatch.syspath_prepend("project")
    importlib.import_module("namespace_package.local_package")
    payload = serialize_callable(lambda: get_node_id_and_module_value)
    source_path.unlink()
    del sys.modules["namespace_package.local_package"], sys.modules["namespace_package"]
    workers = [RayWorker(ClusterConfig(2, cluster), payload, index) for index in range(2)]
    results = [worker.receive_result(worker.submit_call("__call__")) for worker in workers]
    node_ids, values = zip(*results, strict=True)
    assert len(set(node_ids)) == 2 and values == ("sent", "sent")


@pytest.mark.extra
def test_remote_seeds_match_local_seeds(cluster):
    options = {"seeds": 2, "steps": 600}
    remote = rollick.train_seeds(
        "CartPole-v1", AGENT, **options, out="run", workers=2, cluster=cluster
    )
    local = rollick.train_seeds("CartPole-v1", AGENT, **options)
    assert all(
        are_weights_equal(a.last, b.last) for a, b in zip(remote.runs, local.runs, strict=True)
    )
    assert [run.steps for run in rollick.resume_seeds("run", steps=900).runs] == [900, 900]


@pytest.mark.extra
def test_hung_seed_is_retried(cluster):
    options = {"seeds": 2, "steps": 700, "workers": 1, "cluster": cluster, "timeout": 1}
    assert len(rollick.train_seeds(create_failing_factory("hangs"), AGENT, **options).runs) == 2
    assert not TRIGGER_PATH.exists()


@pytest.mark.extra
def test_codec_training_on_workers_matches_local_training(cluster):
    from matplotlib.cbook import get_sample_data

    from rollick.problems import codec

    Path("photos").mkdir()
    shutil.copy(get_sample_data("grace_hopper.jpg", False), "photos")
    task, options = codec.open_task(), {"crops": 1, "steps": 600}
    remote = codec.train("photos", task, **options, workers=1, cluster=cluster)
    assert are_weights_equal(remote.last, codec.train("photos", task, **options).last)


@pytest.mark.extra
def test_search_trial_is_retried_after_worker_dies(cluster):
    from rollick.problems import nas

    marker_path = TRIGGER_PATH.resolve()

    def compute_score(choices):
        if choices["n"] == 3 and not marker_path.exists():
            marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return choices["n"]

    result = nas.search({"n": range(4)}, compute_score, method="random", workers=2, cluster=cluster)
    assert sorted(result.scores) == [0, 1, 2, 3] and TRIGGER_PATH.exists()


PRIVATE_CLUSTER_SCRIPT = """
import json, psutil, rollick

def record_processes(progress):
    processes = [psutil.Process(), *psutil.Process().children(True)]
    sockets = [item for process in processes for item in process.net_connections()]
    result = {"ips": [end.ip for item in sockets for end in (item.laddr, item.raddr) if end]}
    result["pids"] = [process.pid for process in processes]
    result["commands"] = str([process.cmdline() for process in processes])
    open("result.json", "w").write(json.dumps(result))

agent = rollick.A2C(width=8)
rollick.train("CartPole-v1", agent, steps=200, workers=1, on_progress=record_processes)
"""


def test_private_cluster_is_isolated_and_exits_with_driver(cluster):
    environ = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    run_python(
        "-c",
        PRIVATE_CLUSTER_SCRIPT,
        env=environ | {"RAY_ADDRESS": cluster, "TMPDIR": str(Path.cwd())},
    )
    result = json.loads(Path("result.json").read_text())
    assert {ip.removeprefix("::ffff:") for ip in result["ips"]} == {"127.0.0.1"}
    assert "gcs_server" in result["commands"] and "dashboard.py" not in result["commands"]
    remaining = [psutil.Process(pid) for pid in result["pids"] if psutil.pid_exists(pid)]
    assert all(process.status() == "zombie" for process in psutil.wait_procs(remaining, 10)[1])


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole-v1", {"cluster": "127.0.0.1:1"}, "Pass workers too"),
        ("CartPole-v1", {"workers": 1, "cluster": "auto"}, "HOST:PORT"),
        ("CartPole-v1", {"workers": 1, "processes": 2}, "not both"),
        ("compiled/CartPole", {"workers": 1}, "plain Gymnasium"),
    ],
)
def test_invalid_cluster_arguments_raise(env, options, message):
    with pytest.raises(rollick.Error, match=message):
        rollick.train(env, **options)
