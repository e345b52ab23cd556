"""The dialect of YAML that configs and recordings are written in.

It is YAML 1.1 as most programs read it, in which `no` is a boolean and `08` is text. Stored
recordings hold such words without quotes, so what counts as text here must never change.
"""

import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.resolver import VersionedResolver

TAG = "tag:yaml.org,2002:"

# Words that ruamel.yaml would read as a value of each type, and that this dialect reads as text.
_STILL_TEXT = {
    f"{TAG}bool": re.compile("[yYnN]"),
    f"{TAG}int": re.compile("[-+]_.*"),
    # A float needs a point, and its exponent needs a sign. So `1e+3` and `1.0e3` are text.
    f"{TAG}float": re.compile(r"[^.]*|.*[eE][0-9]+|\._.*"),
}


def new_yaml() -> YAML:
    """Return a reader and writer of the dialect. It keeps state, so use it for one document."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _Resolver
    return yaml


class _Resolver(VersionedResolver):
    """Decides the type of a value that has no quotes, when reading and when writing."""

    @property
    def processing_version(self) -> tuple[int, int]:
        return (1, 1)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        exceptions = _STILL_TEXT.get(str(tag))
        return self.DEFAULT_SCALAR_TAG if exceptions and exceptions.fullmatch(value) else tag
