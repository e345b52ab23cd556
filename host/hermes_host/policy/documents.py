"""Parses a config file's bytes as YAML, JSON with comments, or TOML."""

import json
import tomllib
from pathlib import Path
from typing import Any

import json5
import yaml

from hermes_host.errors import ConfigError


def parse_document(content: bytes, path: Path) -> dict[str, Any]:
    try:
        document = _parse(content.decode("utf-8-sig"), path.suffix.lower())
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{path} cannot be parsed: {_without_source(error)}") from None
    if not isinstance(document, dict | None):
        raise ConfigError(f"{path} must hold keys, such as mcp_servers and code_execution.")
    return document or {}


def _parse(text: str, suffix: str) -> Any:
    if suffix == ".toml":
        return tomllib.loads(text)
    if suffix in (".json", ".jsonc", ".json5"):
        try:
            return json.loads(text)
        except ValueError:
            return json5.loads(text)
    return yaml.safe_load(text)


def _without_source(error: Exception) -> str:
    """The message reaches cells, and the offending line may hold a secret."""
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
        return f"{error.problem} (line {mark.line + 1}, column {mark.column + 1})"
    return str(error)
