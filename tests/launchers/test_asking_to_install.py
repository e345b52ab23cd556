"""Packages that `dependencies.allow` does not cover go to the gate, as `host/install`."""

import pytest

from hermes_host import Host
from tests.sandbox.stage import write
from tests.support import mentions

pytestmark = pytest.mark.slow


def configure(project, allow=False, *, read_only=False, **grants):
    project.configure(
        dependencies={"allow": allow, "index_url": project.index.as_uri()},
        grants={"otherwise": "ask", **grants},
        read_only=read_only,
    )


class Person:
    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def __call__(self, request):
        self.asked.append(request.arguments["packages"])
        return self.answers.pop(0)


@pytest.fixture(autouse=True)
def packages(project):
    for name in ("alpha", "beta", "gamma"):
        project.publish(name, code="class Thing: pass")


async def test_pip_asks_once_about_what_is_neither_listed_nor_present(project):
    configure(project, ["gamma"])
    session, person = await project.session(), Person("no", "call")
    assert "%pip install" in (await session.execute("import alpha")).hint
    refused = await session.execute("%pip install alpha gamma", approve=person)
    assert mentions(refused.error, "alpha", "dependencies.allow")
    assert [(call.tool, call.reason) for call in refused.calls] == [("install", "not_approved")]
    assert (await session.execute("import gamma")).status == "error"

    code = "!pip install Beta 'alpha>=1' gamma msgpack\nimport alpha, beta, gamma"
    result = await session.execute(code, approve=person)
    assert result.status == "success", result.error
    assert [(call.outcome, call.approval) for call in result.calls] == [("ok", "call")]
    assert (await session.execute(code, approve=person)).calls == ()
    assert person.asked == [["alpha"], ["alpha", "beta"]]

    failed = await session.execute("%pip install missing", approve=lambda _: True)
    assert [call.outcome for call in failed.calls] == ["failed"]


async def test_an_imported_script_gets_the_packages_in_its_header(project):
    def save(name, package, more=""):
        header = f"# /// script\n# dependencies = [{package!r}]\n{more}# ///\n"
        write(project.workspace / f".hermes/scripts/{name}.py", f"{header}import {package}")

    configure(project, ["alpha", "gamma"])
    save("listed", "alpha")
    save("unlisted", "beta")
    save("present", "msgpack")
    save("elsewhere", "gamma", "# [tool.uv]\n# index-url = 'file:///other'\n")
    session, person = await project.session(), Person("no", "call")

    async def load(name):
        return await session.execute(f"from hermes_scripts import {name}", approve=person)

    assert (await load("listed")).status == "success"
    present = await load("present")
    assert (present.status, present.output, present.warning) == ("success", "", None)
    refused = await load("unlisted")
    assert (refused.status, mentions(refused.warning, "unlisted", "beta")) == ("error", True)
    assert (await load("unlisted")).status == "success"
    assert person.asked == [["beta"], ["beta"]]
    foreign = await load("elsewhere")
    assert (foreign.status, mentions(foreign.warning, "tool.uv")) == ("error", True)


async def test_rules_and_read_only_decide_before_anyone_is_asked(project):
    async def reasons():
        result = await (await project.session()).execute("%pip install alpha", approve=person)
        return [call.reason for call in result.calls]

    person = Person()
    configure(project, deny=["host/install"])
    assert await reasons() == ["denied"]
    configure(project, deny=[{"tool": "host/install", "when": {"packages": "al*"}}])
    assert await reasons() == ["denied"]
    configure(project, allow=False, otherwise="deny")
    assert await reasons() == ["not_read_only"]
    project.configure(grants={"allow": ["*", "host/*"]})
    assert await reasons() == ["not_read_only"]
    project.configure(grants={"allow": ["host/install"]})
    assert await reasons() == [None]
    configure(project, read_only=True)
    result = await (await project.session()).execute("%pip install beta", approve=person)
    assert ([call.reason for call in result.calls], person.asked) == (["read_only_host"], [])


async def test_a_header_asks_even_when_its_packages_are_cached(project):
    configure(project)
    text = "# /// script\n# dependencies = ['alpha']\n# ///\nimport alpha\nalpha.main()\n"
    script, person = write(project.workspace / "report.py", text), Person("call", "no")
    host = await project.host()
    result = await host.run_script(str(script), approve=person)
    assert result.output == "alpha 1.0\n", result.error
    result = await host.run_script(str(script), approve=person)
    assert (result.error_kind, person.asked) == ("not_started", [["alpha"]] * 2)


async def test_a_named_session_has_its_packages_in_a_new_host(project):
    configure(project)
    async with Host(project.path) as host:
        code = "%pip install alpha\nimport alpha\nthing = alpha.Thing()"
        assert (
            await (await host.session("work")).execute(code, approve=Person("call"))
        ).error is None
    (project.index / "alpha/index.html").unlink()
    async with Host(project.path) as host:
        result = await (await host.session("work")).execute("type(thing) is alpha.Thing")
        assert (result.result, result.warning) == ("True", None)
        assert (await (await host.session("other")).execute("import alpha")).status == "error"
        await (await host.session("work")).close(discard=True)
        assert (await (await host.session("work")).execute("import alpha")).status == "error"


async def test_always_remembers_each_name_for_later_hosts(project):
    configure(project)
    person = Person("always", "no")
    for words, status in (("alpha beta", "success"), ("beta==1.0", "success"), ("gamma", "error")):
        async with Host(project.path) as host:
            session = await host.session()
            result = await session.execute(f"%pip install {words}", approve=person)
            assert result.status == status, result.error
    assert person.asked == [["alpha", "beta"], ["gamma"]]
