"""Which Python a kernel runs on, in which folder, and with which env files."""

import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from hermes_host.frontends.cli import main
from hermes_host.launchers.python import interpreters
from hermes_host.launchers.sandbox_spec import spec_for
from tests.launchers.project import BACKENDS, make_venv, other_python, snapshot, wheel_files
from tests.sandbox.stage import WORKS, write
from tests.support import mentions

pytestmark = pytest.mark.slow

PREFIX = "import sys; print(sys.prefix)"
SAYS_IT_IS_OLD = '#!/bin/sh\necho \'{"version": "3.10.4", "abi": "cpython-310"}\'\n'


def doctor(project):
    done = CliRunner().invoke(main, ["doctor", "--json", "--config", str(project.path)])
    return json.loads(done.stdout)["interpreter"]


def fake_venv(folder, script):
    write(folder / "pyvenv.cfg")
    write(folder / "bin/python", script).chmod(0o755)


@pytest.mark.parametrize("backend", [*BACKENDS, "none"])
async def test_a_projects_venv_works_without_our_packages_and_is_not_changed(project, backend):
    project.use(backend)
    project.add_server()
    venv = project.workspace / ".venv"
    packages = make_venv(venv)
    fit, too_old = wheel_files("dill", "0.4.99"), wheel_files("traitlets", "1.0")
    for path, text in (wheel_files("own", "1.0") | fit | too_old).items():
        write(packages / path, text)
    write(project.workspace / "json.py", "raise SystemExit")
    before = snapshot(venv)
    output = await project.printed(
        "import importlib.util, os, sys, own, dill\n"
        "from hermes_tools import tools\n"
        "print(sys.prefix, os.environ['VIRTUAL_ENV'], dill.version, tools.s.f()['tool'])\n"
        "print(importlib.util.find_spec('pytest'), importlib.util.find_spec('hermes_host'))\n"
        "!python -B -c 'import own; own.main()'"
    )
    assert output == f"{venv} {venv} 0.4.99 f\nNone None\nown 1.0"
    assert snapshot(venv) == before


def test_the_order_in_which_interpreters_are_sought_as_doctor_tells_it(project):
    def found(origin):
        section = doctor(project)
        assert section["status"] == "ok"
        assert origin in section["origin"]
        return Path(section["python"]).parents[1]

    assert found("host") == Path(sys.prefix)
    make_venv(venv := project.workspace / ".venv")
    assert found(".venv") == venv
    make_venv(active := project.home / "active")
    project.monkeypatch.setenv("VIRTUAL_ENV", str(active))
    assert found("VIRTUAL_ENV") == active
    make_venv(named := project.home / "named", sys.executable, "--copies")
    project.configure(python="~/named")
    assert found("code_execution.python") == named
    project.configure(python="~/missing/bin/python")
    assert doctor(project)["status"] == "error"


async def test_the_hosts_own_venv_is_not_examined_under_any_of_its_names(project):
    project.monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    (project.workspace / ".venv").symlink_to(sys.prefix)
    site = (await project.host()).context.launch_context()
    assert [found.is_hosts for found in interpreters.candidates(site)] == [True] * 3


async def test_a_session_names_its_own_and_sees_editable_packages_only_of_the_users(project):
    source = write(project.home / "source/edited.py").parent
    write(make_venv(venv := project.home / "venv") / "edited.pth", str(source))
    code = f"{PREFIX}; import importlib.util as u; print(bool(u.find_spec('edited')))"
    project.use("bubblewrap")
    project.configure(python=sys.executable)
    assert await project.printed(code, python=str(venv / "bin/python")) == f"{venv}\nFalse"
    project.configure(python=str(venv))
    assert await project.printed(code) == f"{venv}\nTrue"


async def test_a_named_interpreter_that_is_unusable_is_an_error(project):
    fake_venv(project.workspace / "old", SAYS_IT_IS_OLD)
    fake_venv(project.workspace / "broken", "#!/bin/sh\necho 'no library' >&2; exit 3")
    fake_venv(project.workspace / "sly", SAYS_IT_IS_OLD.replace("cpython-310", "../../up"))
    for python, cause in {
        "old": ["3.10.4", "3.11"],
        "broken": ["status 3", "no library"],
        "sly": ["sly", "Python"],
        "bin/missing": ["No such file"],
        "no-such-python": ["'no-such-python'", "PATH"],
        "a\0b": ["Python", "venv"],
    }.items():
        error = await project.refused(python=python)
        assert mentions(error, "interpreter", *cause)
    project.configure(python="old")
    assert mentions(await project.refused(), "code_execution.python", "3.10.4")


@pytest.mark.parametrize("backend", [*BACKENDS, "none"])
def test_a_workspaces_interpreter_runs_only_in_the_sandbox(project, backend):
    project.use(backend)
    proof = project.folder / "ran-outside"
    script = f"#!/bin/sh\ntouch {proof} {project.workspace}/ran\nexit 1"
    fake_venv(project.workspace / ".venv", script)
    section = doctor(project)
    assert (section["status"], section["python"]) == ("warning", sys.executable)
    assert ".venv" in section["notes"][0]
    assert (project.workspace / "ran").exists()
    assert proof.exists() == (backend == "none")


@pytest.mark.parametrize("backend", BACKENDS)
async def test_a_planted_venv_opens_no_more_of_the_disk(project, backend):
    project.use(backend)
    private = write(project.home / "private/notes.txt")
    program = write(project.home / "tool/bin/python3", "not a Python")
    other = project.home / "other"
    landmark = write(other / "lib/python3.12/os.py")
    theirs = write(other / "lib/python3.12/site-packages/theirs.py")
    write(other / "bin/python3")
    (other / "include").symlink_to(private.parent)
    packages = make_venv(venv := project.workspace / ".venv")
    write(packages / "planted.pth", str(private.parent))
    (venv / "share").symlink_to(private.parent)
    hidden = [private, program, theirs, write(other / "notes.txt"), other / "include/notes.txt"]

    site = (await project.host()).context.launch_context()
    original = (venv / "pyvenv.cfg").read_text()
    for home in (project.home, private.parent, program.parent):
        (venv / "pyvenv.cfg").write_text(f"home = {home}\n")
        shown = interpreters.showing(interpreters.candidates(site)[0], spec_for(site), site).shown
        assert not [path for path in shown if path.is_relative_to(project.home)]

    # Python takes its home from the link, while the host is led to another installation.
    (venv / "pyvenv.cfg").write_text(original)
    project.monkeypatch.setattr(interpreters, "_base_folders", lambda _: [other / "bin"])
    probes = {str(path): f"open({str(path)!r}).close()" for path in [landmark, *hidden]}
    assert await project.working(probes) == {str(landmark)}
    assert await project.value("sys.prefix") == str(venv)


async def test_a_venv_behind_a_link_in_the_workspace_is_passed_over_with_a_warning(project):
    project.use("bubblewrap")
    theirs = write(make_venv(project.home / "venv") / "theirs.py")
    (project.workspace / ".venv").symlink_to(project.home / "venv")
    result = await project.run(f"{WORKS}\nsys.prefix, works({f'open({str(theirs)!r})'!r})")
    assert result.result == repr((sys.prefix, False))
    assert mentions(result.warning, "link", "code_execution.python")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("release", ["3.12", "3.13"])
async def test_a_venv_of_another_version_works(project, release):
    make_venv(venv := project.workspace / ".venv", other_python(release))
    before = snapshot(venv)
    project.add_server()
    project.configure(dependencies={"allow": ["markupsafe"]})
    code = (
        "import sqlite3, ssl, sys\nfrom hermes_tools import tools\n"
        "print('%d.%d' % sys.version_info[:2], tools.s.f()['tool'])\n"
    )
    for backend in ("bubblewrap", "landlock"):
        project.use(backend)
        assert await project.printed(code) == f"{release} f"
    (kernels_packages,) = project.folder.glob("xdg_state_home/*/environments/1/*")
    assert list(kernels_packages.glob(f"ipykernel/__pycache__/*{release.replace('.', '')}.pyc"))
    compiled = "%pip install markupsafe\nimport markupsafe._speedups as s; print(s.__file__)"
    assert f"cpython-{release.replace('.', '')}" in await project.printed(compiled)
    assert snapshot(venv) == before


async def test_a_real_python_that_is_too_old_is_told_so(project):
    assert mentions(await project.refused(python=other_python("3.10")), "3.11")


@pytest.mark.parametrize("backend", ["bubblewrap", "none"])
async def test_dir_must_lie_inside_what_the_sandbox_allows(project, backend):
    data = write(project.folder / "data/file").parent
    write(project.workspace / "sub/helper.py")
    (project.workspace / "link").symlink_to(project.home)
    project.use(backend, read=[str(data)])
    code = "import os; print(os.getcwd())"
    assert await project.printed(f"import helper; {code}", dir="sub") == f"{project.workspace}/sub"
    assert await project.printed(code, dir=str(data)) == str(data)
    for outside in ("..", "/etc", "~", "link", "/missing"):
        assert mentions(await project.refused(dir=outside), "dir", "inside")
    for not_a_folder in ("missing", "sub/helper.py", "a\0b"):
        assert mentions(await project.refused(dir=not_a_folder), "dir", "folder")


async def test_dir_cannot_be_a_hidden_folder_of_the_workspace(project):
    project.use("bubblewrap")
    project.configure(state_dir=str(write(project.workspace / "state/file").parent))
    assert mentions(await project.refused(dir="state"), "dir", "sandbox", "state")


async def test_the_workspaces_env_files_are_read_when_asked_for(project):
    write(project.workspace / ".env", "A=top\nB=top\nC=top\nD=${HOME}\n")
    write(project.workspace / "sub/.env", "B=sub\n")
    project.configure(env={"C": "config"})
    await project.be_a_person()  # An agent's are hidden.
    code = "import os; print(*map(os.environ.get, 'ABCD'))"
    assert await project.printed(code, dir="sub", workspace_env=True) == "top sub config ${HOME}"
    assert await project.printed(code) == "None None config None"


@pytest.mark.parametrize("backend", ["bubblewrap", "none"])
async def test_an_env_file_with_servers_secrets_or_behind_a_link_is_left_out(project, backend):
    project.path = project.workspace / "config.json"
    project.use(backend)
    project.configure_server(command="true", enabled=False, env={"TOKEN": "${A}"})
    write(project.workspace / ".env", "A=for-servers\n")
    (project.workspace / "sub").mkdir()
    (project.workspace / "sub/.env").symlink_to(write(project.home / ".env", "B=private\n"))
    await project.be_a_person()
    code = "import os; print(*map(os.environ.get, 'AB'))"
    result = await project.once(code, dir="sub", workspace_env=True)
    assert result.output == "None None\n"
    assert mentions(result.warning, project.workspace / ".env", "secrets")
    assert mentions(result.warning, project.workspace / "sub/.env", "link")
