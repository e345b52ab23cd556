"""Works out what `always` remembers of a call, and whether a remembered answer covers a later one.

Both come from the call's pattern, which keeps where the call goes and leaves out what it says.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from hermes_host.config.conditions import host_of
from hermes_host.config.hosts import HostAndPort, NetworkAccess, is_listed
from hermes_host.config.remembered import CallPattern, RememberedRule
from hermes_host.policy.urls import find_urls, words_of
from hermes_stubs.schema.schemas import Schema, alternatives, parts_of, properties_of

ON_HOST = "host:"
DIGEST = "sha256:"

_MAX_VALUE_LENGTH = 300
_MAX_PROSE_LENGTH = 1_000_000
_HTTPS_PORT = 443

# These are matched against a name's words, so `issueBody` and `issue_body` are both `issue body`.
_PROSE = re.compile(
    r"\b(?:body|contents?|subject|title|text|message|msg|description|summary|comment|notes?"
    r"|caption|headline|memo|reason|remarks?|explanation)$"
)
_DATE = re.compile(r"\b(?:date|time|datetime|timestamp|day|deadline|due|since|until)$|\w at$")
_AMOUNT = re.compile(
    r"^(?!.*\bmin(?:imum)?\b).*\b(?:amount|price|quantity|qty|limit|cost|fee|total|cents"
    r"|page size|per page|max (?:results|count|items|length|tokens))$"
)
# What a server runs is not prose, even as `sql_text`. Nor is a part of it a smaller command.
_CODE = re.compile(r"\b(?:sql|query|script|code|command|cmd|shell|args|argv|arguments|flags)s?\b")
_FREE_FORMATS = ("date", "date-time", "time", "markdown", "textarea")

# A link has a scheme, or is a name that mail and chat programs turn into one. A name such as
# `main.py` counts only with a path after it, and the domain of a mail address does not count.
# The text after a scheme is not consumed, since another link may start inside it.
_LINK = re.compile(
    r"(?:https?:[/\\]*+|://|(?<=[(\"'=<])//)(?=(?P<after_scheme>[^\s/?#<>]{1,300}+))"
    r"|(?<![\w@/-])(?<![\w-]\.)(?P<bare>[\w-]++(?:\.[\w-]++)++)(?!@)(?P<path>(?::\d++)?[/?]\w)?",
    re.IGNORECASE,
)
_BARE_HOST = re.compile(r"^www\.|\.(?:com|org|net|edu|gov|io|co|ai|dev|biz|xyz|ly|uk|de|ru|cn)$")


def pattern_of(arguments: dict[str, Any], schema: Schema) -> CallPattern:
    values, lists, amounts, hosts = {}, {}, {}, set[str]()
    for name, value in sorted(arguments.items()):
        words = words_of(name)
        if is_prose_or_date(name, value, schema):
            hosts |= _link_hosts(value) if type(value) is str else set()
        elif type(value) in (int, float) and value >= 0 and _AMOUNT.search(words):
            amounts[name] = value
        # An empty list often means "all", so it is a value of its own.
        elif type(value) is list and value and not _CODE.search(words):
            lists[name] = tuple(sorted({_written(name, item, schema) for item in value}))
        else:
            values[name] = _written(name, value, schema)
    return CallPattern(values, lists, amounts, tuple(sorted(hosts)))


def is_prose_or_date(name: str, value: Any, schema: Schema) -> bool:
    """Return whether this argument may differ in a later call."""
    words = words_of(name)
    parts = parts_of(properties_of(parts_of(schema, schema)).get(name), schema)
    parts += [p for part in parts for each in alternatives(part) for p in parts_of(each, schema)]
    if _CODE.search(words) or any("enum" in part or "const" in part for part in parts):
        return False
    is_date = bool(_DATE.search(words))
    if type(value) in (int, float):
        return is_date
    is_text = value is None or (type(value) is str and len(value) <= _MAX_PROSE_LENGTH)
    has_format = any(part.get("format") in _FREE_FORMATS for part in parts)
    return is_text and (is_date or has_format or bool(_PROSE.search(words)))


def covering_rule(
    rules: Sequence[RememberedRule],
    parts: Iterable[dict[str, Any]],
    schema: Schema,
    network: NetworkAccess,
) -> RememberedRule | None:
    """Return the rule that covers a call's first part, if some rule covers each of its parts."""
    if for_any := next((rule for rule in rules if rule.answer == "always_any"), None):
        return for_any
    first = None
    for part in parts if rules else ():
        later = pattern_of(part, schema)
        found = (r for r in rules if any(_covers(shown, later, network) for shown in r.patterns))
        if (rule := next(found, None)) is None:
            return None
        first = first or rule
    return first


def _covers(shown: CallPattern, later: CallPattern, network: NetworkAccess) -> bool:
    if shown.values != later.values:
        return False
    if shown.lists.keys() != later.lists.keys() or shown.amounts.keys() != later.amounts.keys():
        return False
    return (
        all(set(members) <= set(shown.lists[name]) for name, members in later.lists.items())
        and all(amount <= shown.amounts[name] for name, amount in later.amounts.items())
        and all(_is_allowed(host, shown, network) for host in later.link_hosts)
    )


def _is_allowed(host: str, shown: CallPattern, network: NetworkAccess) -> bool:
    if network is True or host in shown.link_hosts or ON_HOST + host in shown.values.values():
        return True
    if not network or host.startswith(DIGEST):
        return False
    return is_listed(HostAndPort(host, _HTTPS_PORT), network)


def _written(name: str, value: Any, schema: Schema) -> str:
    """Return a value as a pattern holds it. Two values are alike if this text is the same."""
    if type(value) is str:
        for url in find_urls({name: value}, schema):
            # With no scheme, a value that has no dot in its host or climbs a folder may be a path.
            may_be_a_path = url.glob and (".." in value or "." not in value.partition("/")[0])
            if url.destination and not may_be_a_path:
                return ON_HOST + url.destination.host
    text = json.dumps(value, sort_keys=True)
    return text if len(text) <= _MAX_VALUE_LENGTH else _digest(text)


def _link_hosts(text: str) -> set[str]:
    """Return the hosts that a text links to. A digest stands for one that is unclear."""
    # A server may take the whole text for a URL, and read it more loosely than a link is read.
    whole = find_urls({"": text}, {})
    hosts = {url.destination.host if url.destination else _digest(text) for url in whole}
    names = set()
    for link in _LINK.finditer(text):
        name = (link["after_scheme"] or link["bare"]).removesuffix("](https:")
        name = name.rstrip(".,;:!*_)]}'\"`").lower()
        has_path = link["path"] and name.rpartition(".")[2].isalpha()
        if name and (link["after_scheme"] or has_path or _BARE_HOST.search(name)):
            names.add(name)
    return hosts | {host_of(f"https://{name}") or _digest(name) for name in names}


def _digest(text: str) -> str:
    return DIGEST + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
