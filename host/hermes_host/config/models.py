"""The config's keys, types and defaults."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import platformdirs
from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    ByteSize,
    Field,
    InstanceOf,
    field_validator,
)

from hermes_host.config.fields import (
    Age,
    AnyCase,
    Count,
    Name,
    Paths,
    Seconds,
    Section,
    Selectors,
    Text,
    Texts,
    one_or_many,
    truth,
    word,
)
from hermes_host.config.hosts import NetworkAccess
from hermes_host.config.known_servers import runs_project_code
from hermes_host.config.launcher_config import LauncherConfig
from hermes_host.config.rules import ClientRule, Rate, Rules, ServerRules, UnlimitedRules

# With a smaller cap, the fixed keys of a reply alone would take more than twice the cap.
MIN_OUTPUT_BYTES = 500
MIN_MEMORY_BYTES = 256_000_000
IDENTITIES = "identities"

_MEBIBYTE = 1024 * 1024


def _level(value: Any) -> Any:
    """Read a level, for which false means `off`, since many YAML parsers read `off` as false."""
    return "off" if value is False else word(value)


def _enough_memory(size: int) -> int:
    if size < MIN_MEMORY_BYTES:
        raise ValueError("is too little for a kernel. Give a unit, as in 2GiB, and at least 256MB")
    return int(size)


def _path_as_text(value: Any) -> Any:
    if isinstance(value, str) and not value.strip():
        raise ValueError("is empty. Give a path or a glob")
    return str(value) if isinstance(value, Path) else value


Size = Annotated[ByteSize, AfterValidator(int)]


class ToolFilter(Section):
    """A server's `tools` section, which says which of its tools are offered at all."""

    include: Texts | None = None
    exclude: Texts = ()
    resources: bool = True
    prompts: bool = True
    exclude_unless: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Set by the loader: patterns to exclude, each with the exceptions that a later rule makes."""


class OAuthConfig(Section):
    """A server's `oauth` section, for authorisation servers that do not register clients."""

    client_id: Text | None = None
    client_secret: Text | None = Field(default=None, repr=False)
    issuer: str | None = None
    scope: Texts | None = None
    redirect_uri: str | None = None


class ServerSandbox(Section):
    """The access that a confined server gets in addition to a cell's."""

    read: Paths = ()
    write: Paths = ()
    network: bool = False


def _section_or_false(value: Any) -> Any:
    """Read a server's `sandbox`, where `true` stands for a sandbox with no added access."""
    is_on = truth(value)
    if is_on is None:
        return value if value is None else ServerSandbox.model_validate(value)
    return ServerSandbox() if is_on else False


class ServerConfig(Section):
    """One entry of `mcp_servers`, after any other client's keys have been translated."""

    POLICY_KEYS: ClassVar = (
        *("enabled", "lazy", "trust", "timeout", "connect_timeout", "tools", "taken_from"),
        *("read_only_tools", "max_concurrency", "rate_limit"),
    )
    """The keys that say how the host uses the server, and not how it reaches it."""

    command: Text | None = None
    args: tuple[Text, ...] = Field(default=(), repr=False)
    env: dict[Text, Text] = Field(default={}, repr=False)
    cwd: Path | None = None
    sandbox: Annotated[
        ServerSandbox | Literal[False] | None, BeforeValidator(_section_or_false)
    ] = None
    """The value as the entry gives it. `effective_sandbox` applies the default."""

    url: str | None = Field(default=None, repr=False)
    headers: dict[str, Text] = Field(default={}, repr=False)
    transport: Annotated[Literal["stdio", "http", "streamable-http", "sse"] | None, AnyCase] = None
    protocol: Annotated[Literal["auto", "stateless", "legacy"], AnyCase] = "auto"
    auth: Annotated[Literal["oauth", "none"] | None, AnyCase] = None
    oauth: OAuthConfig = OAuthConfig()
    ssl_verify: bool | Path = True
    client_cert: Path | None = None
    client_key: Path | None = None
    client_key_password: Text | None = Field(default=None, repr=False)

    enabled: bool = True
    lazy: bool | None = None
    """Whether it waits for a cell that needs it. By default it does for a client on stdio."""
    trust: Annotated[str, BeforeValidator(lambda value: word(str(value)))] = "full"
    timeout: Seconds = 300
    connect_timeout: Seconds = 60
    tools: ToolFilter = ToolFilter()
    read_only_tools: Texts = ()
    max_concurrency: Annotated[Count, Field(ge=1)] | None = None
    rate_limit: Rate | None = None

    problem: str | None = None
    """Set by the loader: why the entry cannot work. Only this server fails because of it."""
    taken_from: tuple[Path, ...] = ()
    """Set by the loader: the files that describe this server in another client's terms."""
    base_env: dict[str, str] | None = Field(default=None, repr=False)
    """Set for a followed server: all the variables that its client would give it, apart from `env`,
    which is laid over them. If None, the server gets only the few that every server gets."""
    roots: tuple[Path, ...] = ()
    """Set for a followed server: the folders that its client would name as MCP roots."""
    client_rules: tuple[InstanceOf[ServerRules], ...] = Field(default=(), repr=False, exclude=True)
    """Set for a followed server: the rules of each client that has a server of this name."""

    @property
    def trusted(self) -> bool:
        return self.trust == "full"

    @property
    def command_line(self) -> tuple[str, ...]:
        return () if self.command is None else (self.command, *self.args)

    @property
    def effective_sandbox(self) -> ServerSandbox | None:
        """The server's sandbox, or None if it runs with the user's full access."""
        if self.sandbox is None and runs_project_code(self.command_line):
            return ServerSandbox()
        return self.sandbox or None

    def without_client_allows(self) -> "ServerConfig":
        """Return a copy for which only the deny and ask rules of followed clients count."""
        rules = tuple(ServerRules(each.rules, may_allow=False) for each in self.client_rules)
        return self.model_copy(update={"client_rules": rules})

    def connects_like(self, other: "ServerConfig") -> bool:
        """Whether a connection that was made for one entry can be used for the other."""
        policy = {*self.POLICY_KEYS}
        return self.model_dump(exclude=policy) == other.model_dump(exclude=policy)


class Grants(Section):
    """The rules by which the gate allows a call, refuses it, or asks for approval."""

    allow: Rules = ()
    ask: UnlimitedRules = ()
    deny: UnlimitedRules = ()
    otherwise: Annotated[Literal["deny", "ask"], AnyCase] = "deny"


class SandboxConfig(Section):
    """The sandbox in which kernels run."""

    backend: Annotated[Literal["auto", "bubblewrap", "landlock", "seatbelt", "none"], AnyCase] = (
        "auto"
    )
    network: NetworkAccess = False
    read: Paths = ()
    write: Paths = ()
    hide: Annotated[
        tuple[Annotated[Name, BeforeValidator(_path_as_text)], ...], BeforeValidator(one_or_many)
    ] = ()
    memory: Annotated[ByteSize, AfterValidator(_enough_memory)] | None = None


class Dependencies(Section):
    """Which packages cells may have installed, and from where."""

    allow: Selectors = ()
    """Globs of the packages that may be installed. `true` in a file is `*` here."""
    index_url: Text | None = Field(default=None, repr=False)


class Phases(Section):
    """Python source that runs before and after each script."""

    before: str | None = None
    prefix: str | None = None
    on_success: str | None = None
    on_error: str | None = None
    suffix: str | None = None


class SearchConfig(Section):
    """The model, if any, with which tools are searched by meaning."""

    model: Text | None = None

    @field_validator("model")
    @classmethod
    def _names_a_model(cls, model: str | None) -> str | None:
        model = model and model.strip()
        if model and not re.fullmatch(r"[./~].*|\w[\w.-]*/[\w.-]+", model):
            raise ValueError(
                "must be a model on the hub, such as Xenova/all-MiniLM-L6-v2, "
                "or a folder that starts with /, ./ or ~"
            )
        return model or None

    @property
    def is_a_folder(self) -> bool:
        return self.model is not None and self.model[0] in "./~"


class History(Section):
    enabled: bool = True
    arguments: Annotated[Literal["hash", "full", "none"], AnyCase] = "hash"
    max_age: Seconds = 30 * 24 * 3600
    max_size: Size = Field(default=512 * _MEBIBYTE, validate_default=True)


class Artifacts(Section):
    max_size: Size = Field(default=64 * _MEBIBYTE, validate_default=True)
    quota: Size = Field(default=1024 * _MEBIBYTE, validate_default=True)
    max_age: Seconds = 24 * 3600


class Snapshots(Section):
    max_size: Size = Field(default=512 * _MEBIBYTE, validate_default=True)
    quota: Size = Field(default=4096 * _MEBIBYTE, validate_default=True)
    max_age: Seconds = 7 * 24 * 3600


class CodeExecution(Section):
    """The `code_execution` section."""

    expose_mcp_tools: Selectors = Field(
        default=(), validation_alias=AliasChoices("expose_mcp_tools", "sandbox_mcp_tools")
    )
    grants: Grants = Grants()
    read_only: bool = False
    max_tool_calls: Count = 50
    max_mcp_tool_calls: Count | None = None
    max_write_calls: Count | None = None
    catalog_max_age: Age = 5
    timeout: Seconds = 300
    max_output_bytes: Annotated[Count, AfterValidator(lambda n: max(n, MIN_OUTPUT_BYTES))] = 50_000
    max_value_size: Size = Field(default=512 * _MEBIBYTE, validate_default=True)
    trace_arguments: bool = False
    tool_errors: Annotated[Literal["raise", "return"], AnyCase] = "raise"
    check: Annotated[Literal["off", "syntax", "types", "strict"], BeforeValidator(_level)] = (
        "syntax"
    )
    check_on_error: Annotated[Literal["fail", "warn", "run"], AnyCase] = "fail"
    approval_timeout: Seconds = 300
    approval_inbox: bool = False
    kernel_idle_timeout: Seconds = 1800
    max_session_kernels: Annotated[Count, Field(ge=1)] = 4
    spare_kernel: bool = True
    workspace: Path | None = None
    state_dir: Path | None = None
    env: dict[Text, Text] = Field(default={}, repr=False)
    env_files: tuple[Path, ...] = ()
    env_passthrough: Texts = ()
    sandbox: SandboxConfig = SandboxConfig()
    launcher: LauncherConfig = LauncherConfig()
    python: Text | None = None
    dependencies: Dependencies = Dependencies()
    services: bool = False
    phases: Phases = Phases()
    search: SearchConfig = SearchConfig()
    history: History = History()
    artifacts: Artifacts = Artifacts()
    checkpoint: Annotated[Literal["off", "on_stop", "every_cell"], BeforeValidator(_level)] = (
        "on_stop"
    )
    snapshots: Snapshots = Snapshots()
    notebook: dict[str, Any] = Field(default={}, repr=False)


class Config(Section):
    """One valid reading of the config."""

    mcp_servers: dict[Text, ServerConfig] = Field(default={})
    code_execution: CodeExecution = CodeExecution()
    follow: tuple[str, ...] = ()
    """The clients whose own files give further servers and rules."""

    edit_rules: tuple[InstanceOf[ClientRule], ...] = Field(default=(), repr=False, exclude=True)
    """The followed clients' rules for `host/write_file`."""
    not_served: dict[str, str] = Field(default={})
    """For each server of a followed client that is not served, a sentence that says why."""
    warnings: tuple[str, ...] = ()
    """The loader's warnings, to be shown to the user."""
    secrets: tuple[str, ...] = Field(default=(), repr=False)
    """Set by the loader: the credentials that it came across, longest first."""
    earlier_configs: tuple["Config", ...] = Field(default=(), repr=False)
    """Earlier configs that a call must also pass, since a cell may have written this one."""
    session_policies: tuple["Config", ...] = Field(default=(), repr=False)
    """The selectors of a session's policies, as configs that a call must also pass."""
    identity: str | None = None
    """The user whose sessions this config is for."""
    is_for_a_person: bool = False
    """Whether a person writes the cells, as in a notebook. An agent's cells get safer defaults."""

    @property
    def state_folder(self) -> Path:
        return self.code_execution.state_dir or platformdirs.user_state_path("hermes-kernel")

    @property
    def own_folder(self) -> Path:
        """The part of the state folder that is kept apart for this identity."""
        if self.identity is None:
            return self.state_folder
        name = hashlib.sha256(self.identity.encode()).hexdigest()[:32]
        return self.state_folder / IDENTITIES / name
