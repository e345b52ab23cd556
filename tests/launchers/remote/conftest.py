"""Runs each test here on every launcher."""

import pytest

from tests import remote_machines
from tests.notebook.conftest import open_notebook, prefix  # noqa: F401

FAR = ("command", "container", "ssh", "ray")


@pytest.fixture(scope="module")
def sshd():
    yield from remote_machines.started(remote_machines.Sshd)


@pytest.fixture(scope="module")
def podman():
    yield from remote_machines.started(remote_machines.Podman)


@pytest.fixture(scope="module")
def ray_cluster():
    yield from remote_machines.started(remote_machines.RayCluster)


@pytest.fixture
def on_ray(ray_cluster, rig):
    rig.configure(launcher=ray_cluster.launcher)
    with ray_cluster.enter():
        yield ray_cluster


@pytest.fixture(params=["local", *(pytest.param(name, marks=pytest.mark.slow) for name in FAR)])
def launcher(request, rig):
    """Configures the rig, and gives the launcher's type."""
    if request.param == "ray":
        request.getfixturevalue("on_ray")
    elif request.param == "command":
        rig.configure(launcher=remote_machines.COMMAND)
    elif request.param != "local":
        remote_machine = request.getfixturevalue(
            {"ssh": "sshd", "container": "podman"}[request.param]
        )
        rig.configure(launcher=remote_machine.launcher)
    return request.param
