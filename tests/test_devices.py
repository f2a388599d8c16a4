"""Meshes, on simulated CPU devices and on two processes. JAX fixes its devices at start-up."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = [sys.executable, str(Path(__file__).with_name("devices_program.py"))]
# A program is divided among its devices before its code is generated, which need not be good.
ENVIRONMENT = os.environ | {
    "JAX_PLATFORMS": "cpu",
    "XLA_FLAGS": "--xla_backend_optimization_level=0",
}


@pytest.mark.parametrize("check", ["fits", "placement", "batches"])
@pytest.mark.slow
def test_eight_devices(check):
    assert subprocess.run([*PROGRAM, check], env=ENVIRONMENT, timeout=600).returncode == 0


@pytest.mark.slow
def test_two_processes_on_loopback():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    hosts = [subprocess.Popen([*PROGRAM, "hosts", port, rank], env=ENVIRONMENT) for rank in "01"]
    try:
        assert [host.wait(timeout=600) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
