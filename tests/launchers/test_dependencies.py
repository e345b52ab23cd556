"""`%pip` and PEP 723 headers, against an index that each test builds."""

import asyncio
import io
import os
import re
import shutil
import socket
import tarfile
import time

import psutil
import pytest
from jupyter_client import AsyncKernelManager

from hermes_host.errors import InstallsAreOff, LaunchError
from hermes_host.launchers.packages import requirements, supplier
from hermes_host.launchers.python.facts import hosts_facts
from tests.launchers.project import BACKENDS, make_venv, snapshot
from tests.notebook.frontend import Frontend, install
from tests.sandbox.stage import write
from tests.support import is_gone, mentions, until

pytestmark = pytest.mark.slow


def header(*dependencies):
    return f"dependencies = {list(dependencies)}"


def versions_by_line(output):
    return [re.findall(r"\w+ \d\.\d", line) for line in output.splitlines()]


def stored_folders(project):
    return list(project.folder.glob("xdg_state_home/*/environments/1/*"))


@pytest.mark.parametrize("backend", BACKENDS)
async def test_pip_installs_for_one_session_and_outlasts_its_kernel(project, backend):
    project.use(backend)
    project.publish("alpha", requires=["beta"])
    project.publish("beta")
    project.allow(["alpha"])
    result = await project.run("%pip install -q alpha\nimport alpha, beta\n!alpha")
    assert versions_by_line(result.output) == [["alpha 1.0", "beta 1.0"], ["alpha 1.0"]], result
    result = await project.run("import alpha\n%pip install alpha\n%pip freeze", reset=True)
    assert "alpha" not in result.output.splitlines()[0], "nothing is installed a second time"
    assert "\nbeta==1.0\n" in result.output
    assert await project.working({"change": "open(alpha.__file__, 'a')"}) == set()
    assert "No module named 'alpha'" in (await project.once("import alpha")).error


async def test_a_fork_gets_the_sessions_packages(project):
    project.publish("alpha")
    project.allow(["alpha"])
    await project.run("%pip install alpha\nimport alpha")
    twin = await (await project.session()).fork()
    result = await twin.execute("alpha.__name__")
    assert (result.result, result.warning) == ("'alpha'", None)


async def test_pip_in_a_projects_venv_upgrades_reads_files_and_leaves_the_venv_alone(project):
    make_venv(venv := project.workspace / ".venv")
    before = snapshot(venv)
    for version in ("1.0", "2.0"):
        project.publish("alpha", version)
    project.publish("beta", requires=["alpha", "traitlets"])
    project.publish("gamma")
    project.allow(True)
    write(project.workspace / "needs.txt", "# Ours\nalpha<2  # for now\n\nzeta; os_name == 'nt'\n")
    result = await project.run("%pip install -r needs.txt\n!pip install gamma\n!gamma")
    assert versions_by_line(result.output) == [["alpha 1.0"], ["gamma 1.0"], ["gamma 1.0"]], result

    assert "`%pip install" in (await project.run("!python -B -m pip install beta")).hint

    project.publish("traitlets", "1.0")
    result = await project.run("%pip install beta")
    assert mentions(result.error, "traitlets", "kernel")
    assert result.error.count('File "') == 1, "the frames of a lent IPython are left out"

    result = await project.run("%pip install -U alpha")
    assert mentions(result.output, "alpha 2.0", "imported")
    assert (await project.run("import alpha; alpha.main()", reset=True)).output == "alpha 2.0\n"
    assert snapshot(venv) == before


async def test_pip_obeys_the_config_of_the_moment(project):
    async def complaint():
        result = await project.run("%pip install alpha")
        assert result.status == "error"
        return result.error

    project.publish("alpha")
    assert "code_execution.dependencies.allow" in await complaint()
    project.allow(["beta"])
    assert mentions(await complaint(), "code_execution.dependencies.allow", "alpha")
    project.allow(True)
    project.path.write_text("{")
    assert mentions(await complaint(), "config")
    project.allow(["al*"])
    assert versions_by_line((await project.run("%pip install alpha")).output) == [["alpha 1.0"]]


@pytest.mark.parametrize(
    "word",
    [
        "alpha @ file:///alpha-1.0-py3-none-any.whl",
        "alpha@git+file:///alpha",
        "./alpha",
        "/alpha",
        ".",
        "alpha-1.0-py3-none-any.whl",
        "alpha.tar.gz",
        "--index-url=file:///index",
        "-e",
        "-ralpha",
        "--no-binary=:all:",
        "alpha\n--index-url file:///index",
        "alpha --hash=sha256:00",
        "alpha===${HOME}",
        "alpha; nonsense",
        "",
    ],
)
def test_urls_paths_and_options_are_refused(word):
    def admit(*words):
        texts, _ = requirements.from_pip_arguments(["install", *words])
        return list(map(str, requirements.parsed(texts, hosts_facts())))

    assert admit("Alpha_One[b]>=1; os_name != '${HOME}'") == ["alpha-one[b]>=1"]
    with pytest.raises(LaunchError) as refusal:
        admit("alpha", word)
    assert not isinstance(refusal.value, InstallsAreOff)


async def test_no_build_code_runs_and_the_workspace_cannot_redirect_uv(project):
    proof = project.folder / "built"
    files = {
        "pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="b"\nbackend-path=["."]\n',
        "b.py": f"open({str(proof)!r}, 'w')",
    }
    with tarfile.open(project.listed("source", "source-1.0.tar.gz"), "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"source-1.0/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    project.publish("alpha")
    project.allow(True)
    write(project.workspace / "uv.toml", "not valid, so uv would fail if it read this")
    project.monkeypatch.chdir(project.workspace)
    assert "wheels" in (await project.run("%pip install source")).error
    assert "wheels" in await project.refused(metadata=header("source"))
    assert not proof.exists()
    assert stored_folders(project) == []
    assert (await project.run("%pip install alpha")).status == "success"


async def test_the_users_own_index_settings_are_honoured(project):
    project.forget_the_machines_index()
    project.configure(dependencies={"allow": True})
    url = project.index.as_uri()
    pips = write(project.folder / "pip.conf", f"[global]\nindex-url = {url}\n")
    settings = {"PIP_INDEX_URL": url, "PIP_CONFIG_FILE": str(pips), "UV_DEFAULT_INDEX": url}
    for number, (name, value) in enumerate(settings.items()):
        project.publish(package := f"package{number}")
        with project.monkeypatch.context() as patch:
            patch.setenv(name, value)
            result = await project.run(f"%pip install {package}")
        assert versions_by_line(result.output) == [[f"{package} 1.0"]], result.error


@pytest.mark.parametrize("backend", BACKENDS)
async def test_a_header_gets_one_cached_environment_that_cells_cannot_change(project, backend):
    project.use(backend)
    project.publish("alpha")
    project.publish("beta")
    project.allow(True)
    code = "import alpha, os; print(alpha.__file__, os.access(alpha.__cached__, os.R_OK))"
    racers = [project.printed(code, metadata=header("alpha", "beta")) for _ in range(2)]
    (output,) = set(await asyncio.gather(*racers))
    (folder,) = stored_folders(project)
    assert output == f"{folder}/alpha.py True"

    shutil.rmtree(project.index)
    result = await project.once(
        "import alpha; open(alpha.__file__, 'a')", metadata=f"# Reworded\n{header('beta', 'Alpha')}"
    )
    assert "Read-only file system" in result.error or "PermissionError" in result.error
    assert mentions(await project.refused(metadata=header("alpha")), "uv", "alpha")
    project.allow(False)
    assert "dependencies.allow" in await project.refused(metadata=header("alpha", "beta"))


async def test_a_script_gets_what_its_header_names(project):
    project.publish("alpha")
    project.allow(["alpha"])
    text = f"# /// script\n# {header('alpha')}\n# ///\nimport alpha\nalpha.main()\n"
    script = write(project.workspace / "report.py", text)
    result = await (await project.host()).run_script(str(script))
    assert result.output == "alpha 1.0\n", result.error


async def test_a_notebook_on_a_projects_venv_has_pip_too(project):
    make_venv(venv := project.workspace / ".venv")
    project.publish("alpha")
    project.allow(["alpha"])
    install(project.folder / "prefix", "--config", project.path)
    project.monkeypatch.setenv("JUPYTER_PATH", str(project.folder / "prefix/share/jupyter"))
    manager = AsyncKernelManager(kernel_name="hermes")
    await manager.start_kernel(cwd=project.workspace)
    notebook = Frontend(manager.client())
    try:
        await notebook.connect()
        cell = await notebook.run("!pip install alpha\nimport alpha, sys\nsys.prefix")
        assert cell.result == repr(str(venv))
        assert versions_by_line(cell.stream("stdout")) == [["alpha 1.0"]]
        refused = await notebook.run("%pip install beta")
        assert mentions(refused.traceback + refused.stream("stderr"), "dependencies.allow", "beta")
    finally:
        await notebook.close()
        await manager.shutdown_kernel()


async def test_an_interrupt_ends_an_install_that_hangs(project):
    listener = project.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.setblocking(False)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/simple"
    project.configure(dependencies={"allow": True, "index_url": url})
    running = asyncio.create_task(project.run("x = 1\n%pip install alpha"))
    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
    with connection:
        (uv,) = [child for child in psutil.Process().children() if child.name() == "uv"]
        await (await project.session()).interrupt()
        assert (await running).status == "interrupted"
        await until(lambda: is_gone(uv.pid))
    assert await project.value("x") == 1


async def test_a_header_that_cannot_be_met_is_a_clear_error(project):
    for metadata, cause in {
        "dependencies = [": "header",
        "dependencies = 'alpha'": "list",
        "requires-python = 'soon'": "soon",
        "requires-python = '>=4'": ">=4",
        "[tool.uv.sources]\nalpha = {path = '.'}": "[tool.uv]",
        header("alpha @ file:///alpha"): "file:///alpha",
    }.items():
        assert cause in await project.refused(metadata=metadata)
    assert await project.printed("print(1)", metadata=f"requires-python='>=3'\n{header()}") == "1"


async def test_the_store_drops_what_is_long_unused_and_what_was_left_half_built(tmp_path):
    async def build(folder):
        write(folder / "file")

    unused, used = [await supplier.stored(tmp_path, key, build) for key in ("unused", "used")]
    draft = write(used.with_name("draft-left") / "file").parent
    long_ago = time.time() - 31 * 24 * 3600
    for folder in (unused, used, draft):
        os.utime(folder, (long_ago, long_ago))
    await supplier.stored(tmp_path, "used", build)
    new = await supplier.stored(tmp_path, "new", build)
    assert set(used.parent.iterdir()) == {used, new}


async def test_a_real_package_is_installed_from_the_machines_index(project):
    project.configure(dependencies={"allow": ["humanize", "tabulate"]})
    code = "import humanize; print(humanize.ordinal(2), humanize.__file__)"
    output = await project.printed(code, metadata=header("humanize>=4"))
    assert output.startswith(f"2nd {stored_folders(project)[0]}")
    assert "tabulate" in await project.printed("%pip install tabulate\nimport tabulate")
