"""The config's keys, types and defaults."""

from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

# Below this, a reply's fixed keys alone would not fit in twice the cap.
MIN_OUTPUT_BYTES = 500
MIN_MEMORY_BYTES = 256_000_000

_TRUTHS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
}
_CURLY_QUOTES = tuple("\u2018\u2019\u201c\u201d\u201e")


def truth(value: Any) -> bool | None:
    """What a boolean, or a word for one, says. None for anything else."""
    return _TRUTHS.get(str(value).strip().lower()) if isinstance(value, str | bool) else None


def _text(value: Any) -> Any:
    """`PORT: 8080` and `DEBUG: true` are evidently meant as text."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _one_or_many(value: Any) -> Any:
    if isinstance(value, str):
        return [part for part in value.split(",") if part.strip()]
    return value


def _name(value: str) -> str:
    """A name that matches nothing restricts nothing, so it must be read as it was meant."""
    if (name := value.strip()).startswith(_CURLY_QUOTES):
        raise ValueError("is in curly quotes; use straight ones")
    return name


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("needs a number, not true or false")
    return value


def _all_or_selectors(value: Any) -> Any:
    if (everything := truth(value)) is not None:
        return ["*"] if everything else []
    names = _one_or_many(value)
    return [_name(n) if isinstance(n, str) else n for n in names] if type(names) is list else names


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _level(value: Any) -> Any:
    """Many YAML parsers read a bare `off` as false."""
    return "off" if value is False else _word(value)


def _enough_memory(size: int) -> int:
    if size < MIN_MEMORY_BYTES:
        raise ValueError("is too little for a kernel. Give a unit, as in 2GiB, and at least 256MB")
    return int(size)


Text = Annotated[str, BeforeValidator(_text)]
Name = Annotated[Text, AfterValidator(_name)]
Texts = Annotated[tuple[Name, ...], BeforeValidator(_one_or_many)]
Paths = Annotated[tuple[Path, ...], BeforeValidator(_one_or_many)]
Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
Age = Annotated[float, BeforeValidator(_not_boolean), Field(ge=0, allow_inf_nan=False)]
Seconds = Annotated[Age, Field(gt=0)]
AnyCase = BeforeValidator(_word)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def _empty_keys_take_their_defaults(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        # But an empty `trust:` is not `full`.
        return {key: value for key, value in data.items() if value is not None or key == "trust"}

    @field_validator("*", mode="before")
    @classmethod
    def _stray_spaces_mean_nothing(cls, value: Any, info: ValidationInfo) -> Any:
        is_password = info.field_name == "client_key_password"
        return value.strip() if isinstance(value, str) and not is_password else value


class ToolFilter(Section):
    include: Texts | None = None
    exclude: Texts = ()
    resources: bool = True
    prompts: bool = True


class OAuthConfig(Section):
    """Needed only where the authorisation server does not register clients by itself."""

    client_id: Text | None = None
    client_secret: Text | None = Field(default=None, repr=False)
    issuer: str | None = None
    scope: Texts | None = None
    redirect_uri: str | None = None


class ServerConfig(Section):
    command: Text | None = None
    args: tuple[Text, ...] = Field(default=(), repr=False)
    env: dict[Text, Text] = Field(default={}, repr=False)
    cwd: Path | None = None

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
    trust: Annotated[str, BeforeValidator(lambda value: _word(str(value)))] = "full"
    timeout: Seconds = 300
    connect_timeout: Seconds = 60
    tools: ToolFilter = ToolFilter()

    problem: str | None = None
    """Set by the loader for an entry that cannot work, so that it fails this server alone."""
    taken_from: tuple[Path, ...] = ()
    """Set by the loader: the files that describe this server in another client's terms."""

    @property
    def trusted(self) -> bool:
        return self.trust == "full"

    def connects_like(self, other: "ServerConfig") -> bool:
        """Whether a connection made for one entry serves the other."""
        policy = {"enabled", "trust", "timeout", "connect_timeout", "tools", "taken_from"}
        return self.model_dump(exclude=policy) == other.model_dump(exclude=policy)


class Grants(Section):
    allow: Texts = ()
    ask: Texts = ()
    deny: Texts = ()


class Sandbox(Section):
    backend: Annotated[Literal["auto", "bubblewrap", "landlock", "none"], AnyCase] = "auto"
    network: bool = False
    read: Paths = ()
    write: Paths = ()
    memory: Annotated[ByteSize, AfterValidator(_enough_memory)] | None = None


class LauncherConfig(Section):
    type: Annotated[Literal["local"], AnyCase] = "local"


class CodeExecution(Section):
    expose_mcp_tools: Annotated[tuple[Text, ...], BeforeValidator(_all_or_selectors)] = Field(
        default=(), validation_alias=AliasChoices("expose_mcp_tools", "sandbox_mcp_tools")
    )
    grants: Grants = Grants()
    read_only: bool = False
    max_tool_calls: Count = 50
    max_mcp_tool_calls: Count | None = None
    catalog_max_age: Age = 5
    timeout: Seconds = 300
    max_output_bytes: Annotated[Count, AfterValidator(lambda n: max(n, MIN_OUTPUT_BYTES))] = 50_000
    tool_errors: Annotated[Literal["raise", "return"], AnyCase] = "raise"
    check: Annotated[Literal["off", "syntax", "types", "strict"], BeforeValidator(_level)] = (
        "syntax"
    )
    check_on_error: Annotated[Literal["fail", "warn", "run"], AnyCase] = "fail"
    approval_timeout: Seconds = 300
    kernel_idle_timeout: Seconds = 1800
    max_session_kernels: Annotated[Count, Field(ge=1)] = 4
    workspace: Path | None = None
    state_dir: Path | None = None
    env: dict[Text, Text] = Field(default={}, repr=False)
    env_files: tuple[Path, ...] = ()
    env_passthrough: Texts = ()
    sandbox: Sandbox = Sandbox()
    launcher: LauncherConfig = LauncherConfig()


class Config(Section):
    """One valid reading of the config."""

    mcp_servers: dict[Text, ServerConfig] = {}
    code_execution: CodeExecution = CodeExecution()

    notes: tuple[str, ...] = ()
    """What the loader found odd, for the user's eyes."""
    secrets: tuple[str, ...] = Field(default=(), repr=False)
    """Set by the loader: the credentials that it came across, longest first."""
    ceilings: tuple["Config", ...] = Field(default=(), repr=False)
    """Earlier configs that a call must also pass, since a cell may have written this one."""

    @property
    def state_folder(self) -> Path:
        return self.code_execution.state_dir or platformdirs.user_state_path("hermes-kernel")
