"""The types of value in a config. Each accepts any spelling whose meaning is clear."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

_TRUTHS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
}
CURLY_QUOTES = tuple("\u2018\u2019\u201c\u201d\u201e")


def truth(value: Any) -> bool | None:
    """Return the meaning of a boolean or of a word such as `yes`, and None for anything else."""
    return _TRUTHS.get(str(value).strip().lower()) if isinstance(value, str | bool) else None


def _text(value: Any) -> Any:
    """Convert a number or a boolean to text, as `PORT: 8080` and `DEBUG: true` intend."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def one_or_many(value: Any) -> Any:
    """Split a string at its commas, so that it can stand where a list is expected."""
    if isinstance(value, str):
        return [part for part in value.split(",") if part.strip()]
    return value


def _name(value: str) -> str:
    """Strip a name, and refuse curly quotes: a name that matches nothing would restrict nothing."""
    name = value.strip()
    if name.startswith(CURLY_QUOTES):
        raise ValueError("is in curly quotes; use straight ones")
    return name


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("needs a number, not true or false")
    return value


def _all_or_selectors(value: Any) -> Any:
    """Read a list of selectors, for which `true` means all and `false` means none."""
    everything = truth(value)
    if everything is not None:
        return ["*"] if everything else []
    names = one_or_many(value)
    return [_name(n) if isinstance(n, str) else n for n in names] if type(names) is list else names


def word(value: Any) -> Any:
    """Strip a keyword and put it in lower case."""
    return value.strip().lower() if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_text)]
Name = Annotated[Text, AfterValidator(_name)]
Texts = Annotated[tuple[Name, ...], BeforeValidator(one_or_many)]
Paths = Annotated[tuple[Path, ...], BeforeValidator(one_or_many)]
Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
Age = Annotated[float, BeforeValidator(_not_boolean), Field(ge=0, allow_inf_nan=False)]
Seconds = Annotated[Age, Field(gt=0)]
Selectors = Annotated[tuple[Text, ...], BeforeValidator(_all_or_selectors)]
AnyCase = BeforeValidator(word)


class Section(BaseModel):
    """The base of every section of the config. `keys.Findings` reports the unknown keys."""

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_keys_take_their_defaults(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        # An empty `trust:` is kept, so that it does not become the default, which is `full`.
        return {key: value for key, value in data.items() if value is not None or key == "trust"}

    @field_validator("*", mode="before")
    @classmethod
    def _strip_spaces(cls, value: Any, info: ValidationInfo) -> Any:
        is_password = info.field_name == "client_key_password"
        return value.strip() if isinstance(value, str) and not is_password else value
