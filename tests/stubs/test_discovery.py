"""`search_tools`, `describe` and the description of `execute_code`, by every road."""

import json
import re

import jsonschema_rs
import pytest
from mcp import Client, MCPError, StdioServerParameters

from hermes_host import BlockingHost, HostError
from hermes_stubs.names import NameTable
from hermes_stubs.render.description import MAX_LENGTH, Limits, tool_description
from hermes_stubs.search import Document, Index, summary
from hermes_stubs.spec import ToolId
from tests.support import PROGRAM, mentions, numbers, reading, run_program, writing

TOOLS = {
    "code/list_branches": "Show the heads of a repository.",
    "code/createIssue": "Report a bug.",
    "code/list_issues": "Show what was reported.",
    "code/log": "Show the commits on a branch, with the issue that each closes.",
    "GitLab/get-HTTPStatus": "",
    "mail/send": "Send a message to someone. 发送邮件",
    "mail/list_messages": "Show the inbox, which log can trace.",
}


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("branch", ["code/list_branches", "code/log"]),
        ("creating an issue", ["code/createIssue"]),
        ("LIST  issues!", ["code/list_issues"]),
        ("mail list", ["mail/list_messages"]),
        ("bug", ["code/createIssue"]),
        ("reposi", ["code/list_branches"]),
        ("gitlab", ["GitLab/get-HTTPStatus"]),
        ("http status", ["GitLab/get-HTTPStatus"]),
        ("邮件", ["mail/send"]),
        ("log", ["code/log", "mail/list_messages"]),
        ("mail/send", ["mail/send"]),
    ],
)
def test_a_search_ranks_by_name_server_and_description(query, best):
    index = Index(Document(name, *name.split("/"), text) for name, text in TOOLS.items())
    assert [list(TOOLS)[position] for position in index.search(query)][: len(best)] == best
    assert index.search("zebra") == index.search("(*") == []


def test_a_summary_is_the_first_sentence_on_one_short_line():
    assert summary("\n Get a page, e.g. the first. Then more.\nErrors: 400") == (
        "Get a page, e.g. the first."
    )
    assert len(summary("long " * 100)) <= 120


@pytest.fixture
def hidden(rig):
    """`mail` is exposed. Returns `vault`, which is not."""
    rig.add_server(
        "mail", [reading("read_mail", description="Read a message. More."), writing("send_mail")]
    )
    rig.configure(expose_mcp_tools=["mail"])
    return rig.add_server("vault", [reading("read_secret")])


@pytest.mark.shared_kernel
async def test_a_cell_is_told_why_a_tool_or_a_whole_server_is_withheld(rig, hidden):
    rig.configure(max_tool_calls=1)
    found, sending, secret, vault, used = await rig.value("""
from hermes_tools import budget, describe, search_tools
(search_tools("mail"), describe(tools.mail.send_mail), describe("mcp__vault__read_secret"),
 describe("vault"), budget()["used"])""")
    assert found[0] == {
        "name": "mcp__mail__read_mail",
        "summary": "Read a message.",
        "callable": True,
    }
    assert [(row["name"], row["reason"]) for row in found[1:]] == [
        ("mcp__mail__send_mail", "not_read_only"),
        ("mcp__vault__*", "not_exposed"),
    ]
    assert mentions(found[1]["detail"], "'mail/send_mail'", "code_execution.grants.allow")
    assert mentions(sending, "not_read_only", found[1]["detail"])
    assert mentions(found[2]["detail"], "code_execution.expose_mcp_tools", "'vault'")
    for text in (secret, vault):
        assert mentions(text, "not_exposed", found[2]["detail"])
    assert used == 0
    assert hidden.pids == [], "a question from a cell must not start a server that is not exposed"

    assert await rig.value("""[
    attempt(search_tools, ["mail"]), attempt(search_tools, "mail", 0),
    attempt(describe, tools.mail), attempt(describe, "\\ud800"),
    len(search_tools("\\ud800")), len(search_tools("", 10**30)),
]""") == [*["InvalidArguments"] * 3, "unknown_tool", 1, 3]


async def test_describe_takes_any_spelling_and_names_the_nearest_to_a_wrong_one(rig, hidden):
    host = await rig.host()
    text = await host.describe("mcp__mail__read_mail")
    assert text == "mcp__mail__read_mail(**kwargs: Any) -> Any\nRead a message. More."
    for name in ("mail/read_mail", "tools.mail.read_mail", "hermes_tools.mcp__mail__read_mail"):
        assert await host.describe(name) == text
    assert numbers(await host.describe("mail")) == [1, 2]
    assert (await host.describe("shell_quote")).startswith("shell_quote(s: str) -> str\n")
    with pytest.raises(HostError, match=r"'read_mial'.*mcp__mail__read_mail"):
        await host.describe("read_mial")


async def test_a_search_follows_the_config_and_says_what_is_wrong_with_it(rig, hidden, tmp_path):
    async def reasons(query):
        return {row["name"]: row.get("reason") for row in await host.search_tools(query)}

    host = await rig.host()
    rig.configure(expose_mcp_tools=True, grants={"deny": ["vault"]})
    rig.configure_server("mail", enabled=False)
    rig.configure_server("down", command=str(tmp_path / "missing"))
    down = {"mcp__down__*": "unavailable"}
    assert await reasons("secret") == {"mcp__vault__read_secret": "denied", **down}
    assert await reasons("mail") == {"mcp__mail__*": "unknown_tool", **down}
    assert "enabled: false" in await host.describe("mail")

    rig.path.write_text("{")
    with pytest.raises(HostError, match=re.escape(str(rig.path))):
        await host.search_tools("secret")


def test_the_blocking_host_has_them_too():
    with BlockingHost() as host:
        host.tool(lambda: 1, name="count_sheep", read_only=True)
        assert [row["name"] for row in host.search_tools("sheep", 1)] == ["count_sheep"]
        assert host.describe("count_sheep") == "count_sheep() -> Any"
        assert "\ncount_sheep: " in host.stubs()["hermes_tools.pyi"]


def serving(rig, *options):
    arguments = ["serve", "--config", str(rig.path), *options]
    return Client(StdioServerParameters(command=PROGRAM, args=arguments))


async def test_serve_offers_them_as_read_only_mcp_tools_that_keep_to_their_schemas(rig, hidden):
    async with serving(rig, "--tools", "all") as client:  # It checks results against the schemas.
        listed = (await client.list_tools()).tools
        found = await client.call_tool("search_tools", {"query": "send", "limit": None})
        described = await client.call_tool("describe", {"name": "mail/send_mail"})
        unknown = await client.call_tool("describe", {"name": "mail/none"})
        malformed = await client.call_tool("search_tools", {"words": "send"})
    assert [(t.name, t.annotations.read_only_hint, bool(t.output_schema)) for t in listed][:3] == [
        ("execute_code", False, True),
        ("search_tools", True, True),
        ("describe", True, True),
    ]
    assert json.loads(found.content[0].text) == found.structured_content
    reasons = [row["reason"] for row in found.structured_content["tools"]]
    assert reasons == ["not_read_only", "not_exposed"]
    assert described.structured_content == {"text": described.content[0].text}
    assert "not_read_only" in described.content[0].text
    assert unknown.is_error
    assert malformed.is_error
    assert mentions(malformed.content[0].text, "query", "limit")


@pytest.mark.parametrize(
    ("options", "offered", "other"),
    [
        ([], ["execute_code"], "describe"),
        (["--tools", "describe, search_tools"], ["search_tools", "describe"], "execute_code"),
    ],
)
async def test_serve_runs_only_the_tools_that_it_was_told_to_offer(rig, options, offered, other):
    async with serving(rig, *options) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == offered
        with pytest.raises(MCPError, match=f"'{other}'"):
            await client.call_tool(other, {"code": "1"})


def test_serve_refuses_a_name_that_it_does_not_know():
    done = run_program("serve", "--tools", "execute_code,serach_tools")
    assert done.returncode == 2
    assert mentions(done.stderr, "'serach_tools'", "all", "search_tools")


@pytest.mark.slow
def test_the_tools_command_ranks_words_and_describes_a_full_name(rig, hidden):
    rows = json.loads(
        run_program("tools", "read", "secrets", "--json", "--config", rig.path).stdout
    )
    assert [(row["tool"], row["reason"]) for row in rows] == [
        ("read_secret", "not_exposed"),
        ("read_mail", None),
    ]
    text = run_program("tools", "mail/send_mail", "--config", rig.path).stdout
    assert text.startswith("mcp__mail__send_mail(**kwargs: Any) -> Any\n")
    assert "not_read_only" in text
    mistyped = run_program("tools", "mail/sned_mail", "--config", rig.path).stdout
    assert mistyped.startswith("mcp__mail__send_mail  not_read_only")


@pytest.mark.parametrize(
    ("servers", "each", "said"),
    [
        (1, 2, "mcp__server_0__tool_0, mcp__server_0__tool_1"),
        (2, 50, "mcp__SERVER__TOOL.*\nserver_0: tool_0, tool_1,"),
        (10, 100, "1000.*search_tools.*\nserver_0: tool_0, tool_1,"),
        (1000, 1, r"\d+ more"),
    ],
)
def test_the_description_says_as_much_as_fits(servers, each, said):
    tools = [ToolId(f"server_{s}", f"tool_{t}") for s in range(servers) for t in range(each)]
    text = tool_description(NameTable(tools).names, Limits(50, 10, 300, 50_000, read_only=True))
    assert re.search(said, text)
    assert len(text) < MAX_LENGTH


@pytest.mark.parametrize("large", [90, 108, 200, 10_000])
def test_a_large_server_fills_the_room_and_crowds_out_no_other(large):
    tools = [ToolId("a", f"long_name_{n:05}") for n in range(large)]
    tools += [ToolId(server, f"{server}_{n}") for server in ("x", "y") for n in range(5)]
    text = tool_description(NameTable(tools).names, Limits(50, 10, 300, 50_000, read_only=True))
    assert text.endswith("\nx: x_0, x_1, x_2, x_3, x_4\ny: y_0, y_1, y_2, y_3, y_4")
    assert MAX_LENGTH - 20 < len(text) < MAX_LENGTH


async def test_with_a_thousand_tools_the_description_is_short_and_its_snippets_run(rig):
    listing = [reading(f"get_record_{n}", description=f"Get record {n}.") for n in range(999)]
    rig.add_server(tools=[*listing, reading("ls", description="List the files in a folder.")])
    host = await rig.host()
    await host.wait_for_servers()
    text = host.tool_definition()["description"]
    assert len(text) < 2400
    assert text.startswith(host.instructions())
    assert re.search(r"\ns: get_record_0, .* and 9\d\d more$", text)
    snippets = re.findall("`(.*?)`", text, re.DOTALL)
    assert snippets
    for snippet in snippets:
        result = await (await host.session()).execute(snippet)
        assert result.status == "success", result.error
        assert result.output.startswith("[{'name': 'mcp__s__ls'")


async def test_the_tool_definition_comes_in_three_forms_and_follows_the_config(rig, server):
    host = await rig.host()
    await host.wait_for_servers()
    mcp, anthropic, openai = map(host.tool_definition, ("mcp", "anthropic", "openai"))
    text, schema = mcp["description"], mcp["inputSchema"]
    common = {"name": "execute_code", "description": text}
    assert anthropic == {**common, "input_schema": schema}
    assert openai == {"type": "function", "function": {**common, "parameters": schema}}
    assert jsonschema_rs.is_valid(schema, {"code": "1", "reset": True})
    assert not jsonschema_rs.is_valid(schema, {"reset": True})
    assert text.endswith("mcp__s__f")

    schema["properties"].clear()
    rig.configure(expose_mcp_tools=False, max_tool_calls=7, read_only=True)
    later = host.tool_definition()
    assert "code" in later["inputSchema"]["properties"]
    for fact in (7, "code_execution.expose_mcp_tools"):
        assert (mentions(text, fact), mentions(later["description"], fact)) == (False, True), fact
    rig.configure(read_only=False)
    assert host.tool_definition()["description"] != later["description"]
    with pytest.raises(HostError, match=r"anthropic.*openai.*mcp"):
        host.tool_definition("other")
