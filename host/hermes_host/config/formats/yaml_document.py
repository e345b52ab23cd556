"""Parses a config in YAML. No error message quotes the file, since any line may hold a secret."""

import json
import re
from typing import Any

from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from hermes_host.config.formats.parsing import exact, keyed, line_and_column
from hermes_host.config.formats.yaml_dialect import TAG, new_yaml

_MAX_VALUES_FROM_ALIASES = 1_000_000
# YAML reads a no-break space as the start of a key, which moves that key to another section.
_FALSE_INDENT = re.compile("^ *[\u00a0\u2000-\u200b\u202f\u3000]+ *[^\\s#]", re.MULTILINE)
_QUOTED_SIGN = re.compile(r"""('(?:<[a-z ]+>|\\?\W|\\t)')""")


def parse_yaml(text: str) -> Any:
    """Return the value of a YAML document. Raises ValueError, which gives the line and column."""
    found = _FALSE_INDENT.search(text)
    if found:
        place = line_and_column(text[: found.start()])
        raise ValueError(f"a line is indented with no-break spaces {place}; use plain ones")
    yaml = new_yaml()
    yaml.Composer, yaml.Constructor = _Composer, _Constructor
    try:
        return yaml.load(text)
    except AssertionError:  # This is how the library refuses a version that it does not know.
        raise ValueError("its %YAML line names an unknown version; remove that line") from None
    except ReaderError as error:
        raise ValueError(
            f"it holds a control character {line_and_column(text[: error.position])}"
        ) from None
    except MarkedYAMLError as error:
        problem = _without_source(error.problem or "it is not YAML")
        if "'\\t'" in problem:
            problem = "YAML allows no tab here; use spaces"
        index = error.problem_mark.index if error.problem_mark else 0
        raise ValueError(f"{problem} {line_and_column(text[:index])}") from None


def _without_source(problem: str) -> str:
    """Remove quoted text from the library's message, except for punctuation.

    The library quotes aliases and tags, and reads a password that starts with * or ! as one.
    """
    problem = re.sub(r"(undefined alias|for the tag) .*", r"\1", problem)
    parts = _QUOTED_SIGN.split(problem)
    parts[::2] = [re.sub(r""" ?['"].*""", "", part) for part in parts[::2]]
    return "".join(parts)


def _error(problem: str, place: Any) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


class _Composer(Composer):
    """Checks anchors and aliases, which a few lines can use to stand for billions of values."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._written = 0
        self._from_aliases = 0
        self._sizes: dict[str, int] = {}
        """The number of values under each anchor that has been read to its end."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        if isinstance(event, AliasEvent):
            self._count_alias(event)
            return super().compose_node(parent, index)
        if event.anchor is not None:
            self._check_anchor(event)
        before = self._written + self._from_aliases
        self._written += 1
        node = super().compose_node(parent, index)
        if event.anchor is not None:
            self._sizes[event.anchor] = self._written + self._from_aliases - before
        return node

    def _check_anchor(self, event: Any) -> None:
        # Otherwise a password that starts with & would be read as an anchor with an empty value.
        if not re.fullmatch("[A-Za-z0-9_-]+", event.anchor):
            raise _error("text that starts with & needs quotes", event)
        if event.anchor in self.anchors:
            raise _error("two anchors have the same name", event)

    def _count_alias(self, event: Any) -> None:
        if event.anchor in self.anchors and event.anchor not in self._sizes:
            raise _error("an alias refers to a value that contains it", event)
        self._from_aliases += self._sizes.get(event.anchor, 0)
        if self._from_aliases > _MAX_VALUES_FROM_ALIASES:
            raise _error(f"its aliases stand for over {_MAX_VALUES_FROM_ALIASES:,} values", event)


class _Constructor(SafeConstructor):
    """Marks repeated keys as `Repeated`, and text that conversion would change as `Unquoted`."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        pairs = node.value if isinstance(node, MappingNode) else []
        # A key that overrides one from a `<<` merge does not count as repeated.
        own = [pair for pair in pairs if not _is_merge(pair)]
        mapping = super().construct_mapping(node, deep=True)
        build = self.construct_object
        return mapping | keyed((build(key), build(value)) for key, value in own)

    def check_mapping_key(self, *_: Any, **__: Any) -> bool:
        return True  # `keyed` marks a repeated key. It is an error only in our own sections.

    def flatten_mapping(self, node: Any) -> None:
        for key, _ in node.value:
            if not isinstance(key, ScalarNode):
                raise _error("found unhashable key", key)
        merges = [pair for pair in node.value if _is_merge(pair)]
        if len(merges) > 1:
            # The library takes only one `<<`. Join them in one list, where the first has priority.
            sources: list[Any] = []
            for _, value in reversed(merges):
                sources += value.value if isinstance(value, SequenceNode) else [value]
            node.value = [pair for pair in node.value if not _is_merge(pair)]
            node.value.append((merges[0][0], SequenceNode(f"{TAG}seq", sources)))
        super().flatten_mapping(node)

    def construct_plain(self, node: ScalarNode) -> Any:
        return exact(json.loads)(self.construct_scalar(node))


def _is_merge(pair: tuple[Any, Any]) -> bool:
    return bool(pair[0].tag == f"{TAG}merge")


for _kind in ("bool", "int", "float", "timestamp", "value"):
    _Constructor.add_constructor(f"{TAG}{_kind}", _Constructor.construct_plain)
