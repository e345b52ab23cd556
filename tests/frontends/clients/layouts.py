"""Layouts of each client's files, for the differential test.

A run of a client is slow, so each function packs several layouts into one home. As a rule each
layout has a server name to itself. A server's label says which of several namesakes it is.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass

from hermes_host.tools.servers.listing import NEEDS_PERSON
from tests.frontends.clients.running import GEMINIS_LOGIN
from tests.sandbox.stage import git, write
from tests.servers.handle import RawServer

TEXT = {"type": "string"}
ASK = {"type": "object", "properties": {"method": TEXT}}
ARGUMENTS = {"name": TEXT, "by": TEXT, "x": TEXT, "ask": ASK}
ANY = {"inputSchema": {"type": "object", "properties": ARGUMENTS}}
READ = ANY | {"annotations": {"readOnlyHint": True}}
READS = ("get", "look")
TOOLS = [
    *({"name": name} | READ for name in READS),
    *({"name": name} | ANY for name in ("put", "drop", "a.b")),
]
FLAGGED = [
    {"name": "peek", "_meta": {NEEDS_PERSON: True}} | READ,
    {"name": "panel", "_meta": {"ui": {"visibility": ["app"]}}} | READ,
]


class Home:
    """A user's home with the repository `project`, and the servers that its files name."""

    def __init__(self, folder):
        self.path, self.project = folder / "home", folder / "home/project"
        self.servers = {}
        self._folder = folder
        write(self.path / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")
        self.repository("project")

    def repository(self, name):
        write(self.path / name / "sub/notes.txt", "")
        git(self.path / name, "init", "-b", "main")
        git(self.path / name, "add", ".")
        git(self.path / name, "commit", "-m", "Begin")
        return self.path / name

    def worktree(self, name):
        git(self.project, "worktree", "add", str(self.path / name))

    def entry(self, name, label, tools=TOOLS, **more):
        server = RawServer(self._folder / f"{name}-{label}", tools=tools, logs_surroundings=True)
        self.servers[name, label] = server
        return server.entry | more

    def entries(self, label, *names):
        return {name: self.entry(name, label) for name in names}

    def json(self, name, **values):
        """Merge the values into a JSON file. Lists are joined."""
        path = self.path / name
        write(
            path, json.dumps(_merged(json.loads(path.read_text()) if path.exists() else {}, values))
        )

    def toml(self, name, table, **values):
        """Add a table to a TOML file."""
        path = self.path / name
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())
        write(path, f"{path.read_text() if path.exists() else ''}\n[{table}]\n{lines}")

    def replace(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        (self.path / name).write_text(text.replace(old, new))


def _merged(old, new):
    if isinstance(old, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return old + new if isinstance(old, list) else new


@dataclass
class Visit:
    """One run of a client, and the label of the server that each name must lead to."""

    served: dict[str, str]
    """The names that only a cell reaches after `setup`."""
    direct: dict[str, str] | None = None
    """The names that only the client itself reaches."""
    folder: str = "project"
    setups: tuple[str, ...] = ("project",)
    """The folders in which `setup` is run."""
    edit: Callable[[], None] = lambda: None
    """It is called after `setup`."""
    flags: tuple[str, ...] = ()
    unnamed_reads: str = ""
    """The reads, as `name/tool`, that no rule names and that only the client would ask about."""
    stricter: str = ""
    """The calls, as `name/tool`, that run directly and that the gate refuses or asks about."""


LAYOUTS = {}


def layout(client):
    def register(function):
        LAYOUTS[function.__name__] = client, function
        return function

    return register


# Claude Code

CLAUDE, SETTINGS = ".claude.json", ".claude/settings.json"
SHARED, LOCAL = f"project/{SETTINGS}", "project/.claude/settings.local.json"


def trust_in_claude(home, name="project", **more):
    home.json(CLAUDE, projects={str(home.path / name): {"hasTrustDialogAccepted": True} | more})


def permit(home, file=SETTINGS, **rules):
    spelt = {effect: [f"mcp__{rule}" for rule in text.split()] for effect, text in rules.items()}
    home.json(file, permissions=spelt)


def refuse_in_a_hook(home, file, matcher, event="PreToolUse"):
    hook = {"type": "command", "command": "echo no >&2; exit 2"}
    home.json(file, hooks={event: [{"matcher": matcher, "hooks": [hook]}]})


@layout("claude-code")
def claude_namesakes_in_each_layer(home):
    home.json(CLAUDE, mcpServers=home.entries("user", "one", "two", "three", "four", "off"))
    home.json(".mcp.json", mcpServers=home.entries("above", "four", "five"))
    home.json("project/.mcp.json", mcpServers=home.entries("shared", "two", "three", "five", "no"))
    trust_in_claude(home, mcpServers=home.entries("local", "three"), disabledMcpServers=["off"])
    home.json(LOCAL, enableAllProjectMcpServers=True, disabledMcpjsonServers=["no"])
    permit(home, allow="one__put two__put three__put four__put five__put off no")
    served = {"one": "user", "two": "shared", "three": "local", "four": "above", "five": "shared"}
    return Visit(served, unnamed_reads=" ".join(f"{n}/{tool}" for n in served for tool in READS))


@layout("claude-code")
def claude_each_kind_of_rule(home):
    names = ["layers", "glob", "dots", "asks", "args", "my.db"]
    flagged = {"meta": home.entry("meta", "user", TOOLS + FLAGGED)}
    home.json(CLAUDE, mcpServers=home.entries("user", *names, "denied", "asked") | flagged)
    trust_in_claude(home)
    permit(home, allow="layers dots meta denied asked args", deny="layers__drop glob__dr* denied")
    permit(home, SHARED, allow="glob__* asks", deny="layers__look dots__a_b", ask="asked")
    permit(
        home, LOCAL, deny="layers__a.b args__put(x:1) args__look(x:1)", ask="asks__look asks__p*"
    )
    permit(home, allow="my_db", deny="my_db__drop my.db__put")
    expanded = {"args": ["${UNSET:-stdio}"], "env": {"FROM_ENTRY": "${A_TOKEN}"}, "cwd": "sub"}
    home.json(CLAUDE, mcpServers={"dots": expanded})
    more = {"additionalDirectories": [str(home.repository("more"))]}
    home.json(SHARED, env={"FROM_FILE": "settings"}, permissions=more)
    return Visit(dict.fromkeys([*names, "meta"], "user"))


def two_claude_projects(home):
    home.repository("other")
    home.json(CLAUDE, mcpServers=home.entries("user", "all", "own"))
    permit(home, allow="all db own")
    for name in ("project", "other"):
        home.json(f"{name}/.mcp.json", mcpServers=home.entries(name, "db"))
        home.json(f"{name}/.claude/settings.local.json", enabledMcpjsonServers=["db"])
        trust_in_claude(home, name)
    trust_in_claude(home, "other", mcpServers=home.entries("other", "own"))
    permit(home, SHARED, deny="all__put")
    permit(home, f"other/{SETTINGS}", deny="all__drop all__look")


@layout("claude-code")
def claude_two_projects_that_are_both_set_up(home):
    two_claude_projects(home)
    served = {"all": "user", "db": "other", "own": "other"}
    return Visit(served, folder="other", setups=("project", "other"))


@layout("claude-code")
def claude_in_a_project_that_was_never_set_up(home):
    two_claude_projects(home)
    # The switch of `all` also hides this entry, which has the same command.
    twin = home.servers["twin", "user"] = home.servers["all", "user"]
    trust_in_claude(home, "other", mcpServers={"twin": twin.entry})
    permit(home, allow="twin", deny="twin__a_b")
    return Visit({"all": "user", "twin": "user"}, {"db": "other", "own": "other"}, folder="other")


@layout("claude-code")
def claude_in_a_subfolder(home):
    home.json("project/.mcp.json", mcpServers=home.entries("root", "db", "near"))
    home.json("project/sub/.mcp.json", mcpServers=home.entries("sub", "near"))
    trust_in_claude(home, mcpServers=home.entries("root", "local"))
    trust_in_claude(home, "project/sub", mcpServers=home.entries("sub", "local"))
    home.json(LOCAL, enableAllProjectMcpServers=True)
    permit(home, allow="db near local__put")
    permit(home, LOCAL, deny="db__drop")
    permit(home, SHARED, allow="local__drop", deny="db__put")
    permit(home, f"project/sub/{SETTINGS}", deny="near__look")
    served = {"db": "root", "near": "sub", "local": "root"}
    return Visit(
        served, folder="project/sub", setups=("project/sub",), unnamed_reads="local/get local/look"
    )


@layout("claude-code")
def claude_in_a_worktree(home):
    home.worktree("tree")
    home.json(CLAUDE, mcpServers=home.entries("user", "db", "all"))
    trust_in_claude(home, mcpServers=home.entries("main", "db"))
    permit(home, allow="db all")
    permit(home, f"tree/{SETTINGS}", deny="db__drop")
    permit(home, LOCAL, deny="all__drop")
    return Visit({"db": "main", "all": "user"}, folder="tree")


@layout("claude-code")
def claude_in_an_untrusted_clone(home):
    home.repository("clone")
    home.json(CLAUDE, mcpServers=home.entries("user", "db", "all"))
    home.json("clone/.mcp.json", mcpServers=home.entries("clone", "db", "theirs"))
    permit(home, allow="all__put db__put theirs__put")
    permit(home, f"clone/{SETTINGS}", allow="all__drop", deny="all__look")
    # With `-p`, Claude Code itself starts the servers of a clone.
    return Visit(
        {"all": "user"}, {"db": "clone", "theirs": "clone"}, folder="clone", unnamed_reads="all/get"
    )


@layout("claude-code")
def claude_hooks_and_flags(home):
    home.json(CLAUDE, mcpServers=home.entries("user", "hooked", "late", "flag", "plain"))
    trust_in_claude(home)
    permit(home, allow="hooked late flag plain")
    refuse_in_a_hook(home, SETTINGS, "mcp__hooked__p.*")
    refuse_in_a_hook(home, SETTINGS, "mcp__plain")
    settings = json.dumps({"permissions": {"deny": ["mcp__flag__a_b"]}})
    return Visit(
        dict.fromkeys(["late", "flag", "plain"], "user"),
        {"hooked": "user"},
        edit=lambda: refuse_in_a_hook(home, SHARED, "mcp__late__drop|mcp__late__look"),
        flags=("--settings", settings, "--disallowedTools", "mcp__flag__drop", "mcp__flag__look"),
    )


@layout("claude-code")
def claude_edits_after_setup(home):
    home.json(CLAUDE, mcpServers=home.entries("user", "ruled", "moved", "off", "gone", "shadowed"))
    trust_in_claude(home)
    permit(home, allow="ruled__put ruled__drop moved off gone shadowed new")

    def edit():
        home.entry("moved", "later")
        home.replace(CLAUDE, "moved-user", "moved-later")
        document = json.loads((home.path / CLAUDE).read_text())
        del document["mcpServers"]["gone"]
        write(home.path / CLAUDE, json.dumps(document))
        later = home.entries("later", "shadowed", "new")
        trust_in_claude(home, disabledMcpServers=["off"], mcpServers=later)
        permit(home, LOCAL, allow="ruled__a_b", deny="ruled__drop", ask="ruled__look")

    return Visit(
        {"ruled": "user"},
        dict.fromkeys(["moved", "shadowed", "new"], "later"),
        edit=edit,
        unnamed_reads="ruled/get",
    )


@layout("claude-code")
def claude_with_a_list_of_allowed_servers(home):
    servers = home.entries("user", "listed", "unlisted", "banned")
    home.json(CLAUDE, mcpServers=servers)
    commands = [[servers[name]["command"], *servers[name]["args"]] for name in ("listed", "banned")]
    home.json(SETTINGS, allowedMcpServers=[{"serverCommand": each} for each in commands])
    home.json(SETTINGS, deniedMcpServers=[{"serverName": "banned"}])
    permit(home, allow="listed__put unlisted banned")
    return Visit({"listed": "user"}, unnamed_reads="listed/get listed/look")


# Codex

CODEX, CODEX_PROJECT = ".codex/config.toml", "project/.codex/config.toml"


def codex_server(home, name, label="user", file=CODEX, tools=TOOLS, **more):
    """Codex waits only for a server that is required."""
    keys = {"required": True, "default_tools_approval_mode": "approve"} | more
    keys = {key: value for key, value in keys.items() if value is not None}
    home.toml(file, f"mcp_servers.{name}", **home.entry(name, label, tools, **keys))


def codex_override(home, file, name, label):
    home.toml(file, f"mcp_servers.{name}", args=home.entry(name, label)["args"])


def trust_in_codex(home, name="project"):
    home.toml(CODEX, f'projects."{home.path / name}"', trust_level="trusted")


@layout("codex")
def codex_each_kind_of_rule(home):
    codex_server(home, "denies", disabled_tools=["drop", "look", "a.b"])
    codex_server(home, "lists", enabled_tools=["put", "drop"], disabled_tools=["drop"])
    codex_server(home, "spelt", disabled_tools=["a_b", "dr*"])
    codex_server(home, "plain", default_tools_approval_mode=None)
    codex_server(home, "prompts", default_tools_approval_mode="prompt")
    home.toml(CODEX, "mcp_servers.prompts.tools.put", approval_mode="approve")
    codex_server(home, "one", env_vars=["A_TOKEN"], cwd="sub")
    home.toml(CODEX, "mcp_servers.one.tools.look", approval_mode="prompt")
    codex_server(home, "meta", tools=TOOLS + FLAGGED)
    codex_server(home, "off", enabled=False)
    names = ["denies", "lists", "spelt", "plain", "prompts", "one", "meta"]
    return Visit(dict.fromkeys(names, "user"), stricter="meta/peek")


def codex_layers(home, project):
    for name in ("db", "lists", "off", "near"):
        codex_server(home, name, disabled_tools=["drop"])
    file = f"{project}/{CODEX}"
    codex_override(home, file, "db", "project")
    codex_override(home, f"{project}/sub/{CODEX}", "near", "sub")
    home.toml(file, "mcp_servers.lists", disabled_tools=["put", "look"])
    home.toml(file, "mcp_servers.off", disabled_tools=[tool["name"] for tool in TOOLS])
    codex_server(home, "own", "project", file)


@layout("codex")
def codex_layers_in_a_subfolder(home):
    codex_layers(home, "project")
    trust_in_codex(home)
    served = {"db": "project", "lists": "user", "near": "sub"}
    return Visit(served, {"own": "project"}, folder="project/sub")


@layout("codex")
def codex_layers_in_a_worktree(home):
    home.worktree("tree")
    codex_layers(home, "tree")
    trust_in_codex(home)
    served = {"db": "project", "lists": "user", "near": "user"}
    return Visit(served, {"own": "project"}, folder="tree")


@layout("codex")
def codex_in_an_untrusted_clone(home):
    home.repository("clone")
    codex_layers(home, "clone")
    trust_in_codex(home, "")  # The trust of a parent folder does not count.
    return Visit(dict.fromkeys(["db", "lists", "off", "near"], "user"), folder="clone")


@layout("codex")
def codex_flags_and_edits_after_setup(home):
    trust_in_codex(home)
    for name in ("flag", "moved", "ruled", "back"):
        codex_server(home, name)

    def edit():
        home.entry("moved", "later")
        home.replace(CODEX, "moved-user", "moved-later")
        home.toml(CODEX_PROJECT, "mcp_servers.ruled", disabled_tools=["drop", "look"])
        home.toml(CODEX_PROJECT, "mcp_servers.back", enabled=True)
        codex_server(home, "new", "later")

    return Visit(
        {"flag": "user", "moved": "later", "ruled": "user"},
        {"back": "user", "new": "later"},
        edit=edit,
        flags=("-c", 'mcp_servers.flag.disabled_tools=["drop", "look"]'),
    )


# opencode

OPENCODE = ".config/opencode/opencode.json"


def opencode_servers(home, file, label, *names, **more):
    for name, entry in home.entries(label, *names).items():
        command = [entry["command"], *entry["args"]]
        home.json(file, mcp={name: {"type": "local", "command": command} | more})


@layout("opencode")
def opencode_each_kind_of_rule(home):
    names = ["last", "place", "dots", "tools"]
    opencode_servers(home, OPENCODE, "user", *names, "agent", "denied")
    rules = {"*": "deny", "last_drop": "deny", "last_*": "allow", "last_look": "deny"}
    rules |= {"place_put": "deny", "place_*": "allow", "dots_*": "allow", "dots_a_b": "deny"}
    home.json(OPENCODE, permission=rules | {"agent_*": "allow", "tools_p*": "allow"})
    home.json("project/opencode.json", permission={"place_put": "deny", "place_look": "ask"})
    home.json(OPENCODE, agent={"build": {"permission": {"agent_drop": "deny"}}})
    home.json(OPENCODE, mcp={"dots": {"environment": {"FROM_ENTRY": "{env:A_TOKEN}"}}})
    return Visit(dict.fromkeys(names, "user"), {"agent": "user"})


@layout("opencode")
def opencode_layers_and_edits_in_a_subfolder(home):
    opencode_servers(home, OPENCODE, "user", "all", "db", "near", "dot")
    opencode_servers(home, OPENCODE, "user", "off", enabled=False)
    opencode_servers(home, "project/opencode.json", "project", "db", "near")
    opencode_servers(home, "project/sub/opencode.json", "sub", "near")
    opencode_servers(home, "project/.opencode/opencode.json", "dot", "dot")
    allowed = {f"{name}_*": "allow" for name in ("all", "db", "near", "dot")}
    home.json(OPENCODE, permission=allowed)

    def edit():
        home.json("project/opencode.json", permission={"all_drop": "deny", "db_look": "deny"})

    served = {"all": "user", "db": "project", "near": "sub", "dot": "dot"}
    return Visit(served, folder="project/sub", edit=edit)


# Gemini CLI

GEMINI = ".gemini/settings.json"


def gemini_server(home, name, label="user", file=GEMINI, **more):
    home.json(file, mcpServers={name: home.entry(name, label, **{"trust": True} | more)})


def trust_in_gemini(home):
    home.json(GEMINI, **GEMINIS_LOGIN)
    home.json(".gemini/trustedFolders.json", **{str(home.path): "TRUST_FOLDER"})


def gemini_policy(home, **rule):
    home.toml(".gemini/policies/mine.toml", "[rule]", **rule)


@layout("gemini")
def gemini_each_kind_of_rule(home):
    trust_in_gemini(home)
    home.json(GEMINI, tools={"exclude": ["mcp_tools_drop", "mcp_tools_look"]})
    gemini_server(home, "entry", excludeTools=["drop", "look", "a.b"])
    gemini_server(home, "lists", includeTools=["put", "drop"], excludeTools=["drop"])
    gemini_server(home, "tools", env={"FROM_ENTRY": "$A_TOKEN"}, cwd="sub")
    gemini_server(home, "policy", trust=False)
    gemini_policy(home, mcpName="policy", toolName="put", decision="allow", priority=100)
    gemini_policy(home, mcpName="policy", toolName="look", decision="deny", priority=100)
    gemini_server(home, "ranks")
    gemini_policy(home, mcpName="ranks", toolName="drop", decision="deny", priority=900)
    gemini_server(home, "off")
    home.json(GEMINI, mcp={"excluded": ["off"]})
    gemini_server(home, "hooked")
    refuse_in_a_hook(home, GEMINI, "mcp_hooked_put", "BeforeTool")
    served = dict.fromkeys(["entry", "lists", "tools", "policy", "ranks"], "user")
    return Visit(served, {"hooked": "user"}, unnamed_reads="policy/get")


@layout("gemini")
def gemini_layers_and_edits_in_a_subfolder(home):
    trust_in_gemini(home)
    write(home.project / "sub/.env", "FROM_FILE=dotenv\n")
    for name in ("all", "db", "near", "moved"):
        gemini_server(home, name, excludeTools=["drop"])
    gemini_server(home, "db", "root", f"project/{GEMINI}")
    gemini_server(home, "near", "sub", f"project/sub/{GEMINI}", excludeTools=["put"])

    def edit():
        home.entry("moved", "later")
        home.replace(GEMINI, "moved-user", "moved-later")
        home.json(GEMINI, mcpServers={"all": {"excludeTools": ["look"]}})

    served = {"all": "user", "db": "user", "near": "sub", "moved": "later"}
    return Visit(served, folder="project/sub", edit=edit)
