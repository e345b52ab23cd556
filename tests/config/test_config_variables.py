"""Variables, `.env` files, and the secrets that come from them."""

import pytest

from hermes_host.config.secrets.credentials import looks_secret
from hermes_host.config.source import ConfigSource
from tests.config.configs import entry, error, load, save


@pytest.fixture(autouse=True)
def _variables(monkeypatch):
    for name, value in {"SET": "a b", "EMPTY": "", "NESTED": "${SET}", "HOME": "/home/u"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("UNSET", raising=False)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("<${SET}>", "<a b>"),
        ("${env:SET}", "a b"),
        ("{env:SET}", "a b"),
        ("${SET:-x}", "a b"),
        ("${UNSET:-x}", "x"),
        ("${EMPTY:-x}", "x"),
        ("${EMPTY}", ""),
        ("${UNSET:-${SET}}", "a b"),
        ("${NESTED}", "${SET}"),
        ("${userHome}${/}x", "/home/u/x"),
        ("~/x", "/home/u/x"),
        ("a~/x", "a~/x"),
        ("$${UNSET}", "${UNSET}"),
        ("$SET pa$$word ${1} {}", "$SET pa$$word ${1} {}"),
    ],
)
def test_variables_are_expanded(written, meant):
    server = entry(command="x", args=[written], env={"A": written})
    assert (server.args, server.env) == ((meant,), {"A": meant})


def test_a_variable_in_a_command_line_stays_one_word():
    server = entry(command="run --name ${SET}", args="--also '${SET} c'")
    assert (server.command, *server.args) == ("run", "--name", "a b", "--also", "a b c")


def test_a_path_with_spaces_is_not_split(tmp_path):
    program = str(tmp_path / "My App" / "server")
    assert entry(command=program).command == program


@pytest.mark.parametrize(
    ("written", "named"),
    [("${UNSET}", "UNSET"), ("{env:UNSET}", "UNSET"), ("${input:api-key}", "${input:api-key}")],
)
def test_a_variable_with_no_value_is_named_and_fails_that_server_alone(written, named):
    servers = {"bad": {"command": "x", "env": {"A": written}}, "good": {"command": "x"}}
    servers = ConfigSource({"mcp_servers": servers}).current().mcp_servers
    assert named in servers["bad"].problem
    assert servers["good"].problem is None


def test_our_own_section_expands_variables_too(tmp_path):
    text = "code_execution: {workspace: '${HOME}/w', env: {A: '${workspaceFolder}'}}"
    assert load(tmp_path / "c.yaml", text).code_execution.env == {"A": "/home/u/w"}
    assert "UNSET" in error(tmp_path / "c.yaml", text.replace("HOME", "UNSET"))


def test_the_workspace_folder_of_an_editors_file_is_its_project(tmp_path):
    servers = {"s": {"command": "x", "args": ["${workspaceFolder}"]}}
    config = load(tmp_path / "project/.vscode/mcp.json", {"servers": servers})
    assert config.mcp_servers["s"].args == (str(tmp_path / "project"),)
    config = load(tmp_path / "c.json", {"servers": servers, "code_execution": {"workspace": "w"}})
    assert config.mcp_servers["s"].args == (str(tmp_path / "w"),)


def test_the_env_file_beside_the_config_comes_before_the_environment(tmp_path):
    save(tmp_path / ".env", "# mine\r\nexport SET='from file'\r\nOTHER=2\r\n".encode("utf-16"))
    config = load(tmp_path / "c.yaml", "mcp_servers: {s: {command: x, args: ['${SET}']}}")
    assert (config.mcp_servers["s"].args, config.mcp_servers["s"].env) == (("from file",), {})


def test_an_env_file_in_the_working_folder_is_not_read(tmp_path, monkeypatch):
    save(tmp_path / ".env", "UNSET=x")
    monkeypatch.chdir(tmp_path)
    assert "UNSET" in entry(command="${UNSET}").problem


def test_a_virtual_environment_called_env_is_no_fault(tmp_path):
    (tmp_path / ".env").mkdir()
    assert load(tmp_path / "c.yaml", "").warnings == ()


def test_secrets_are_gathered_from_everywhere_and_kept_out_of_the_repr(tmp_path, monkeypatch):
    monkeypatch.setenv("USED_TOKEN", "from-the-environment")
    monkeypatch.setenv("UNUSED_TOKEN", "never-asked-for")
    monkeypatch.setenv("ODD_NAME", "named-as-a-bearer")
    save(tmp_path / ".env", "API_KEY=unused-in-dotenv\nPIN_SECRET=short\nREGION=not-a-secret")
    save(tmp_path / "s.env", "DB_PASSWORD=from-an-env-file")
    save(tmp_path / "key", "content-of-a-file\n")
    servers = {
        "a": {"command": "x", "args": ["${USED_TOKEN}", "{file:key}"], "envFile": "s.env"},
        "b": {"command": "x", "env": {"GITHUB_TOKEN": "written-in-place"}},
        "c": {"url": "http://127.0.0.1", "bearer_token_env_var": "ODD_NAME"},
    }
    source = ConfigSource(save(tmp_path / "c.json", {"mcp_servers": servers}))
    config = source.current()
    assert set(config.secrets) == {
        *("from-the-environment", "named-as-a-bearer", "unused-in-dotenv"),
        *("from-an-env-file", "content-of-a-file", "written-in-place"),
    }
    assert not any(secret in repr(config) for secret in config.secrets)
    assert {path.name for path in source.files} == {"c.json", ".env", "s.env", "key"}


def test_a_name_looks_secret_by_its_words():
    secret = ["GITHUB_TOKEN", "apiKey", "OPENAI_APIKEY", "PGPASSWORD", "X-Api-Key", "GH_PAT"]
    plain = ["PATH", "PWD", "GIT_AUTHOR_NAME", "SSH_AUTH_SOCK", "KEY_FILE", "KEYBOARD", "HOME"]
    assert [name for name in secret + plain if looks_secret(name)] == secret
