"""The model of `code_execution.launcher`, which says where kernels run."""

import shlex
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from hermes_host.config.fields import Age, AnyCase, Seconds, Section, Text, truth

_REMOTE_KEYS = ("python", "connect_timeout", "heartbeat_timeout")
# Each type of launcher has one key that it requires, or None, and other keys that it accepts.
_KEYS_BY_TYPE: dict[str, tuple[str | None, tuple[str, ...]]] = {
    "local": (None, ()),
    "container": ("image", (*_REMOTE_KEYS, "runtime", "mounts", "network", "options")),
    "ssh": ("host", (*_REMOTE_KEYS, "workspace", "options")),
    "command": ("argv", (*_REMOTE_KEYS, "workspace", "env")),
    "ray": (None, (*_REMOTE_KEYS, "workspace", "address", "resources")),
}
_RAY_NAMES = {
    **dict.fromkeys(("cpu", "cpus", "num_cpus"), "cpu"),
    **dict.fromkeys(("gpu", "gpus", "num_gpus"), "gpu"),
    "memory": "memory",
}
_MIN_RAY_MEMORY_BYTES = 1_000_000


class Mount(NamedTuple):
    """A folder of this machine that a container sees at `target`."""

    source: Path
    target: PurePosixPath
    writable: bool


def _mount(value: Any) -> Any:
    match value.strip().split(":") if isinstance(value, str) else None:
        case [source, target, *mode] if mode in ([], ["ro"], ["rw"]) and source:
            if target.startswith("/") and target.strip("/"):
                return Mount(Path(source), PurePosixPath(target), mode != ["ro"])
    if isinstance(value, Mount):
        return value
    raise ValueError("needs the form SOURCE:/TARGET, or SOURCE:/TARGET:ro")


def _words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def _operand(value: str) -> str:
    """Refuse a value that the launcher's command would read as a flag."""
    if not value or value.startswith("-"):
        raise ValueError("may not be empty or start with a dash; flags belong in options")
    return value


def _network(value: Any) -> Any:
    is_on = False if str(value).strip().lower() == "none" else truth(value)
    return value if is_on is None else is_on


def _resources(value: Any) -> Any:
    """Give Ray's resources their standard names, and convert the memory to bytes."""
    if not isinstance(value, Mapping):
        return value
    amounts = {_RAY_NAMES.get(str(name).lower(), name): amount for name, amount in value.items()}
    if "memory" in amounts:
        try:
            amounts["memory"] = int(TypeAdapter(ByteSize).validate_python(amounts["memory"]))
        except ValidationError:
            amounts["memory"] = 0
        if amounts["memory"] < _MIN_RAY_MEMORY_BYTES:
            raise ValueError("memory needs a size with a unit, as in 2GiB")
    return amounts


def _ssh_option(name: object, value: object) -> list[str]:
    if isinstance(value, bool):
        value = "yes" if value else "no"
    return ["-o", f"{name}={value}"]


Words = Annotated[tuple[Text, ...], BeforeValidator(_words)]
Operand = Annotated[Text, AfterValidator(_operand)]
Mounts = Annotated[
    tuple[Annotated[Mount, BeforeValidator(_mount)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


class LauncherConfig(Section):
    """The keys of all types of launcher. `_KEYS_BY_TYPE` says which belong to each type."""

    type: Annotated[Literal["local", "container", "ssh", "command", "ray"], AnyCase] = "local"
    python: Operand | None = None
    workspace: Text | None = None
    options: Words = Field(default=(), repr=False)
    connect_timeout: Seconds = 60
    heartbeat_timeout: Annotated[Seconds, Field(ge=1)] = 30

    image: Operand | None = None
    runtime: Operand | None = None
    mounts: Mounts = ()
    network: Annotated[bool | Operand | None, BeforeValidator(_network)] = None

    host: Operand | None = None

    argv: Words = Field(default=(), repr=False)
    env: dict[Text, Text] = Field(default={}, repr=False)

    address: Operand = "auto"
    resources: Annotated[dict[str, Age], BeforeValidator(_resources)] = Field(default={})

    @model_validator(mode="before")
    @classmethod
    def _ssh_options_may_be_a_mapping(cls, data: Any) -> Any:
        options = data.get("options") if isinstance(data, dict) else None
        if not isinstance(options, Mapping) or str(data.get("type")).strip().lower() != "ssh":
            return data
        return data | {"options": [w for item in options.items() for w in _ssh_option(*item)]}

    @model_validator(mode="after")
    def _keys_fit_the_type(self) -> Self:
        """Refuse the keys of another type.

        A user who forgot `type` would otherwise run cells on this machine without knowing it.
        """
        needed, allowed = _KEYS_BY_TYPE[self.type]
        for key, field in type(self).model_fields.items():
            if key not in ("type", needed, *allowed) and getattr(self, key) != field.default:
                owners = " or ".join(
                    k for k, keys in _KEYS_BY_TYPE.items() if key in (keys[0], *keys[1])
                )
                raise ValueError(f"{key} is for the type {owners}, but type is {self.type}")
        if needed and not getattr(self, needed):
            raise ValueError(f"the type {self.type} needs the key {needed}")
        return self

    @property
    def uses_the_hosts_workspace(self) -> bool:
        """Whether cells work in the host's own folder, and not in one on a remote machine."""
        return self.type in ("local", "container")
