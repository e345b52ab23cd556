"""Other clients' files, as they are."""

import pytest

from tests.config.configs import entry, load, save
from tests.support import mentions

URL = "http://127.0.0.1:9/mcp"
LOCAL = {"command": "run", "args": ["-v"], "env": {"A": "1"}}
FILES = {
    ".mcp.json": {
        "mcpServers": {
            "local": {"type": "stdio", **LOCAL},
            "remote": {"type": "http", "url": URL, "headers": {"Authorization": "Bearer ${T}"}},
        }
    },
    ".vscode/mcp.json": {
        "inputs": [],
        "servers": {
            "local": {"type": "stdio", "gallery": True, "version": "1", "dev": {}, **LOCAL},
            "remote": {"url": URL, "headers": {"Authorization": "Bearer ${env:T}"}},
        },
    },
    ".gemini/settings.json": {
        "theme": "dark",
        "tools": {"sandbox": "docker", "exclude": ["run_shell_command(rm)"]},
        "mcp": {"serverCommand": "x"},
        "mcpServers": {
            "local": {"trust": True, "description": "mine", **LOCAL},
            "remote": {"httpUrl": URL, "headers": {"Authorization": "Bearer $T"}},
        },
    },
    "cline_mcp_settings.json": {
        "mcpServers": {
            "local": {"disabled": False, "autoApprove": ["w"], "transportType": "stdio", **LOCAL},
            "remote": {
                "type": "streamableHttp",
                "serverUrl": URL,
                "alwaysAllow": [],
                "headers": {"Authorization": "Bearer t"},
            },
        }
    },
    "opencode.jsonc": {
        "$schema": "x",
        "permission": {"bash": {"rm *": "deny"}, "edit": "ask"},
        "mcp": {
            "local": {"type": "local", "command": ["run", "-v"], "environment": {"A": 1}},
            "remote": {
                "type": "remote",
                "url": URL,
                "oauth": False,
                "headers": {"Authorization": "Bearer {env:T}"},
            },
        },
    },
    "zed/settings.json": {
        "context_servers": {
            "local": {"command": {"path": "run", "args": ["-v"], "env": {"A": "1"}}},
            "remote": {"source": "custom", "url": URL, "headers": {"Authorization": "Bearer t"}},
        }
    },
    "code/settings.json": {
        "editor.tabSize": 2,
        "mcp": {"servers": {"local": LOCAL, "remote": {"url": URL, "bearer_token": "t"}}},
    },
    "crush.json": {
        "mcp": {
            "local": {"type": "stdio", "timeout": 120, **LOCAL},
            "remote": {"type": "http", "url": URL, "headers": {"Authorization": "Bearer $T"}},
        }
    },
    "pi/mcp.json": {
        "settings": {"toolPrefix": "short"},
        "mcpServers": {
            "local": {"directTools": True, "lifecycle": "lazy", "debug": True, **LOCAL},
            "remote": {"url": URL, "directTools": ["f"], "auth": "bearer", "bearerTokenEnv": "T"},
        },
    },
    "plugin/.mcp.json": {"local": LOCAL, "remote": {"url": URL, "bearer_token": "t"}},
    "goose/config.yaml": f"""
        GOOSE_MODEL: x
        extensions:
          developer: {{type: builtin, name: developer, enabled: true, bundled: true}}
          todo: {{type: platform, enabled: true}}
          local:
            {{type: stdio, name: local, cmd: run, args: [-v], envs: {{}}, env_keys: [A],
              enabled: true, timeout: 300, available_tools: [], bundled: null, description: ""}}
          remote:
            {{type: streamable_http, uri: "{URL}", envs: {{KEY: t}}, env_keys: [],
              headers: {{Authorization: "Bearer ${{KEY}}"}}}}
        """,
    ".codex/config.toml": f"""
        sandbox_mode = "read-only"
        [tools]
        web_search = true
        [mcp_servers.local]
        command = "run"
        args = ["-v"]
        env_vars = ["A", "NOT_SET_ANYWHERE"]
        required = true
        [mcp_servers.remote]
        url = "{URL}"
        bearer_token_env_var = "T"
        """,
}


@pytest.mark.parametrize("taken_over", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_each_clients_file_loads_without_a_word(tmp_path, monkeypatch, name, taken_over):
    monkeypatch.setenv("T", "t")
    monkeypatch.setenv("A", "1")
    config = load(tmp_path / name, FILES[name])
    if taken_over:
        config = load(tmp_path / "c.yaml", f"mcp_config: [{name}]")
    local, remote = config.mcp_servers.values()
    assert (local.command, local.args, local.env) == ("run", ("-v",), {"A": "1"})
    assert (remote.url, remote.headers) == (URL, {"Authorization": "Bearer t"})
    for server in (local, remote):
        assert (server.enabled, server.trusted, server.problem) == (True, True, None)
        assert (server.tools.include, server.tools.exclude) == (None, ())
    assert (config.warnings, config.code_execution.grants.allow) == ((), ())


def test_a_hermes_config_loads_as_it_is(tmp_path):
    save(tmp_path / ".env", "PASSPHRASE=open sesame")
    config = load(
        tmp_path / "config.yaml",
        f"""
        model: {{default: some-model}}
        toolsets: [hermes-cli]
        terminal: {{backend: docker, timeout: 180}}
        mcp: {{auto_reload_on_config_change: true}}
        command_allowlist: []
        code_execution: {{mode: project, timeout: 120, max_tool_calls: 20}}
        mcp_servers:
          local:
            command: run
            args: '["-y", "a b"]'
            supports_parallel_tool_calls: true
            idle_timeout_seconds: 60
            sampling: {{enabled: false}}
            elicitation: {{enabled: true}}
            tools: {{include: get_*, resources: no, prompts: "off"}}
          remote:
            url: {URL}
            transport: sse
            protocol: legacy
            timeout: 1200
            skip_preflight: true
            keepalive_interval: 30
            auth: oauth
            oauth: {{client_id: mine, scope: read write, redirect_port: 8123}}
            ssl_verify: ca.pem
            client_cert: [c.crt, c.key, "${{PASSPHRASE}}"]
        """,
    )
    local, remote = config.mcp_servers.values()
    assert ["idle_timeout_seconds" in warning for warning in config.warnings] == [True]
    assert (local.problem, remote.problem) == (None, None)
    assert (config.code_execution.timeout, local.args) == (120, ("-y", "a b"))
    assert local.tools.include == ("get_*",)
    assert (local.tools.resources, local.tools.prompts) == (False, False)
    assert (remote.transport, remote.protocol, remote.timeout) == ("sse", "legacy", 1200)
    assert (remote.auth, remote.oauth.scope) == ("oauth", ("read", "write"))
    assert remote.oauth.redirect_uri == "http://127.0.0.1:8123/callback"
    assert (remote.ssl_verify, remote.client_key) == (tmp_path / "ca.pem", tmp_path / "c.key")
    assert remote.client_key_password == "open sesame"


@pytest.mark.parametrize(
    "key", ["excludeTools", "disabledTools", "disabled_tools", "disallowedTools"]
)
def test_every_list_of_exclusions_adds_to_ours(key):
    assert entry(command="x", tools={"exclude": ["a"]}, **{key: ["b"]}).tools.exclude == ("a", "b")


@pytest.mark.parametrize("key", ["includeTools", "enabled_tools", "allowedTools"])
def test_every_list_of_inclusions_narrows_ours(key):
    assert entry(command="x", **{key: []}).tools.include == ()
    server = entry(command="x", tools={"include": ["get_*", "a"]}, **{key: ["get_one", "b", "g?"]})
    assert server.tools.include == ("get_one",)


@pytest.mark.parametrize(
    "document",
    [
        {"mcpServers": {"s": {"command": "x", "disabled": "true", "enabled": True}}},
        {"mcpServers": {"s": {"command": "${NOT_SET_ANYWHERE}", "disabled": True}}},
        {"mcpServers": {"s": LOCAL}, "mcp": {"excluded": ["s"]}},
        {"mcpServers": {"s": LOCAL}, "mcp": {"allowed": ["t"]}},
        {"mcpServers": {"s": LOCAL}, "disabledMcpjsonServers": ["s"]},
        {"mcpServers": {"s": LOCAL}, "mcp": {"s": {"enabled": False}}},
    ],
)
def test_a_server_that_its_client_has_turned_off_stays_off(tmp_path, document):
    assert not load(tmp_path / "c.json", document).mcp_servers["s"].enabled


@pytest.mark.parametrize(
    ("document", "excluded"),
    [
        ({"mcp": {"s": LOCAL}, "tools": {"s_w": False, "t_f": False, "s_f": True}}, {"w"}),
        ({"mcp": {"s": LOCAL}, "tools": {"s*": False}}, {"*"}),
        ({"mcp": {"s": LOCAL}, "permission": {"*_w": "deny"}}, {"*_w", "w"}),
        ({"mcp": {"s": LOCAL}, "permission": {"s_w": "ask"}}, {"w"}),
        ({"mcp": {"s": LOCAL}, "permissions": [{"action": "s_w", "effect": "deny"}]}, {"w"}),
        ({"mcpServers": {"s": LOCAL}, "excludeTools": ["w", "s__v", "t__f"]}, {"v", "w"}),
        ({"mcpServers": {"s": LOCAL}, "permissions": {"deny": ["mcp__s__w", "Bash"]}}, {"w"}),
        ({"mcpServers": {"s": LOCAL}, "permissions": {"deny": ["mcp__s"]}}, {"*"}),
        ({"mcp_servers": {"s": LOCAL | {"tools": {"w": {"approval_mode": "prompt"}}}}}, {"w"}),
        ({"mcp_servers": {"s": LOCAL | {"tools": {"w": {"approval_mode": "approve"}}}}}, set()),
    ],
)
def test_a_tool_that_its_client_withholds_stays_withheld(tmp_path, document, excluded):
    server = load(tmp_path / "c.json", document).mcp_servers["s"]
    assert (set(server.tools.exclude), server.problem) == (excluded, None)


@pytest.mark.parametrize(
    "document",
    [
        {"mcpServers": {"s": LOCAL | {"trust": False}}},
        {"mcp": {"s": LOCAL}, "permission": "ask"},
        {"mcp_servers": {"s": LOCAL | {"default_tools_approval_mode": "prompt"}}},
    ],
)
def test_a_server_whose_every_call_is_confirmed_is_untrusted_and_says_so(tmp_path, document):
    config = load(tmp_path / "c.json", document)
    assert not config.mcp_servers["s"].trusted
    assert mentions(config.warnings[0], "grant")


@pytest.mark.parametrize(
    ("name", "section", "keys", "seconds", "in_doubt"),
    [
        ("c.json", "mcp_servers", {"timeout": 3000}, 3000, False),
        (".gemini/settings.json", "mcpServers", {"timeout": 3000}, 3, False),
        ("c.json", "mcpServers", {"timeout": "3000", "trust": True}, 3, False),
        ("c.json", "mcp", {"timeout": 3000}, 3, False),
        ("c.json", "mcpServers", {"timeout": 3000, "autoApprove": []}, 3000, False),
        ("c.json", "mcp_servers", {"tool_timeout_sec": 3000}, 3000, False),
        ("c.json", "mcpServers", {"timeout": 60}, 60, False),
        ("c.json", "mcpServers", {"timeout": 3000}, 3, True),
    ],
)
def test_a_timeout_is_read_in_its_clients_unit(tmp_path, name, section, keys, seconds, in_doubt):
    config = load(tmp_path / name, {section: {"s": LOCAL | keys}})
    assert config.mcp_servers["s"].timeout == seconds
    assert ["milliseconds" in note for note in config.warnings] == [True] * in_doubt


def test_hermes_kernel_is_skipped_in_any_clients_spelling(tmp_path):
    me = {"type": "local", "command": ["uvx", "hermes-kernel@latest", "serve"]}
    config = load(tmp_path / "c.json", {"mcp": {"me": me}})
    assert config.mcp_servers == {}
    assert "itself" in config.warnings[0]
