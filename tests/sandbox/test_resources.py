"""A cell's /tmp, priority and cgroup."""

import os
import subprocess
import sys

from hermes_host import Host
from hermes_host.sandbox import cgroups
from tests.sandbox.stage import BACKENDS, under_each, write

FILES = "import os; sorted(name for name in os.listdir('/tmp') if name.startswith('mine'))"


async def test_tmp_is_on_disk_and_lasts_as_long_as_the_variables(stage):
    stage.use("bubblewrap", memory="1GB")
    stage.configure(max_session_kernels=1)
    host = await stage.host()
    session = await host.session("work")
    code = """
import os, tempfile
folder = tempfile.TemporaryDirectory()
for path in (f'{folder.name}/f', '/tmp/mine'): open(path, 'w').close()
shared = os.statvfs('/dev/shm')
os.stat('/tmp').st_dev == os.stat(folder.name).st_dev, shared.f_blocks * shared.f_frsize // 10**8"""
    assert (await session.execute(code)).result == "(True, 10)"
    assert (await stage.run(FILES)).result == "[]"
    result = await session.execute(f"import os; print(os.listdir(folder.name)); {FILES}")
    assert (result.kernel.restored, result.output, result.result) == (True, "['f']\n", "['mine']")
    await host.close()
    async with Host(stage.path) as host:
        session = await host.session("work")
        assert (await session.execute(FILES)).result == "['mine']"
        assert (await session.execute(FILES, reset=True)).result == "[]"


async def test_a_link_left_in_tmp_does_not_lead_the_next_kernels_mounts(stage):
    stage.use("bubblewrap")
    later, target = stage.short_folder(), stage.folder / "target"
    (later / "data").mkdir(), target.mkdir()
    await stage.run(f"import os; os.symlink('/oldroot{target}', {str(later)!r}); os._exit(0)")
    stage.use("bubblewrap", read=[str(later / "data")])
    assert await stage.value(f"import os; os.listdir({str(later)!r})") == ["data"]
    assert os.listdir(target) == []


@under_each([*BACKENDS, "none"])
async def test_a_kernel_gives_way_to_the_host(stage, backend):
    stage.use(backend)
    niceness, score = await stage.value(
        "import os; os.nice(0), open('/proc/self/oom_score_adj').read()"
    )
    assert niceness == min(os.nice(0) + 5, 19)
    assert int(score) >= 500


def test_a_delegated_cgroup_is_arranged_and_joined(tmp_path, monkeypatch):
    """On plain files, which show what is written and nothing of what Linux then does."""
    own = tmp_path / "scope"
    for name, text in {
        "cgroup.controllers": "cpu memory pids",
        "cgroup.procs": "7",
        "memory.max": "1000",
    }.items():
        write(own / name, text)
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_OWN", write(tmp_path / "self", "1:cpu:/\n0::/scope\n"))
    monkeypatch.setattr(cgroups, "_arranged", cgroups._arranged.__wrapped__)
    assert cgroups.entry(500) == []
    monkeypatch.setattr(os, "listxattr", lambda _: ["user.delegate"])
    pid = subprocess.check_output(
        [*cgroups.entry(500), sys.executable, "-c", "import os; print(os.getpid())"]
    )
    [group] = own.glob("hermes-kernels/k-*")
    assert (group / "cgroup.procs").read_bytes() == pid
    files = [
        group / "memory.max",
        group / "memory.swap.max",
        own / "hermes-kernels/memory.max",
        own / "hermes-host/cgroup.procs",
    ]
    assert [path.read_text() for path in files] == ["500", "0", "900", "7"]
