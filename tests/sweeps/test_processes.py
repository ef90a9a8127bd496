"""Real processes: several CPU devices, two hosts on loopback, and kills."""

import os
import signal
import socket
import subprocess
import sys
from unittest.mock import Mock

import pandas as pd
import pytest
import toy_host

import cljax
from cljax.sweeps import process
from cljax.sweeps.folder import run_experiment

# Three epochs of four and five batches, for two orderings and three seeds.
STEPS = 3 * (4 + 5) * 2 * 3


def start(folder, devices, *fatal, **environment):
    command = [sys.executable, toy_host.__file__, folder, str(devices), *fatal]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"} | environment
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def finish(host):
    """The exit status, and the steps that the process had to take."""
    output = host.communicate()[0].split()
    return host.returncode, next(int(word) for word in output if word.isdecimal())


def start_two_hosts(folder, *fatal):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    cluster = {
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_COORDINATOR_BIND_ADDRESS": address,
        "JAX_NUM_PROCESSES": "2",
    }
    first = start(folder, 1, JAX_PROCESS_ID="0", **cluster)
    second = start(folder, 1, *fatal, JAX_PROCESS_ID="1", **cluster)
    return first, second


def two_hosts(folder, *fatal):
    return map(finish, start_two_hosts(folder, *fatal))


def all_scores(folder):
    run = cljax.load_run(folder)
    return pd.concat(run.scores("gpm", o, seed) for o in ("1-2", "2-1") for seed in range(3))


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    run_experiment(toy_host.EXPERIMENT, folder)
    return all_scores(folder)


@pytest.mark.slow
def test_a_killed_run_resumes_on_another_number_of_devices(tmp_path, expected):
    assert finish(start(tmp_path, 2, "16")) == (-signal.SIGKILL, STEPS)
    status, left = finish(start(tmp_path, 3))
    assert status == 0 and 0 < left < STEPS
    pd.testing.assert_frame_equal(all_scores(tmp_path), expected, check_exact=True)


@pytest.mark.slow
def test_a_write_that_really_fails_gives_one_message_and_resumes(tmp_path, expected):
    failed = subprocess.run(
        [sys.executable, toy_host.__file__, tmp_path, "1"],
        env=os.environ | {"FILE_BYTES": "4000"},
        capture_output=True,
        text=True,
    )
    assert failed.returncode == 1 and "Cannot write to" in failed.stderr
    assert "Traceback" not in failed.stderr
    run_experiment(toy_host.EXPERIMENT, tmp_path)
    pd.testing.assert_frame_equal(all_scores(tmp_path), expected, check_exact=True)


@pytest.mark.slow
def test_spare_devices_share_each_batch(tmp_path, expected):
    assert finish(start(tmp_path, 6, SPLIT_BATCHES="1")) == (0, STEPS)
    pd.testing.assert_frame_equal(all_scores(tmp_path), expected, atol=1e-3)


@pytest.mark.slow
def test_two_hosts_share_the_work_and_resume_after_one_is_killed(tmp_path, expected):
    (first_status, first_share), (second_status, second_share) = two_hosts(tmp_path, "15")
    assert second_status == -signal.SIGKILL and first_status != 0
    assert (first_share, second_share) == (6 * 3 * 4, 6 * 3 * 5), "six trainings each"
    (first_status, first_share), (second_status, second_share) = two_hosts(tmp_path)
    assert first_status == second_status == 0 and 0 < first_share + second_share < STEPS
    pd.testing.assert_frame_equal(all_scores(tmp_path), expected, check_exact=True)


@pytest.mark.slow
def test_sigterm_stops_every_host(tmp_path):
    hosts = start_two_hosts(tmp_path)
    for host in hosts:
        while not host.stdout.readline().strip().isdecimal():
            assert host.poll() is None
    for host in reversed(hosts):
        host.terminate()
    for host in hosts:
        host.communicate()
        assert host.returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    ("environment", "joins"),
    [
        ({"TPU_SKIP_MDS_QUERY": "1"}, False),
        ({"TPU_SKIP_MDS_QUERY": "1", "TPU_WORKER_HOSTNAMES": "one"}, False),
        ({"TPU_SKIP_MDS_QUERY": "1", "TPU_WORKER_HOSTNAMES": "one,two"}, True),
        ({"JAX_PLATFORMS": "cpu"}, False),
        ({}, True),
    ],
)
def test_libtpu_alone_is_no_cluster(monkeypatch, environment, joins):
    fake_jax = Mock(**{"distributed.is_initialized.return_value": False})
    fake_jax.config.values = {"jax_compilation_cache_dir": "set"}
    monkeypatch.setattr(process, "jax", fake_jax)
    monkeypatch.setattr(process, "importlib", Mock())
    monkeypatch.setattr(process, "os", Mock(environ=environment))
    process.set_up_process()
    assert fake_jax.distributed.initialize.called == joins
