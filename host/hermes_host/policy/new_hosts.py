"""Finds a call's URLs on hosts that nobody has allowed, and suggests a rule that allows them."""

import glob
import json
from collections import defaultdict
from typing import Any

from hermes_host.config.hosts import NetworkAccess, is_listed
from hermes_host.config.rules import as_rule, read_entry
from hermes_host.policy.matching import CallArguments
from hermes_host.policy.urls import Url
from hermes_stubs.spec import ToolId
from hermes_stubs.text import shorten

_MAX_NAMED = 20
_MAX_HOST_LENGTH = 260


def uncovered_urls(call: CallArguments, network: NetworkAccess) -> list[Url]:
    """Return the URLs that `sandbox.network` would not let a cell reach by itself."""
    if network is True:
        return []
    return [
        url
        for url in call.urls()
        if not (network and url.destination and is_listed(url.destination, network))
    ]


def host_names(urls: list[Url]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(url.destination.host for url in urls if url.destination))


def problem_in_words(urls: list[Url]) -> str:
    """Return a clause that says why these URLs are not allowed."""
    if unclear := next((url for url in urls if url.destination is None), None):
        return f"the argument {unclear.argument!r} holds a URL that can be read in two ways"
    names = host_names(urls)
    shown = ", ".join(shorten(name, _MAX_HOST_LENGTH) for name in names[:_MAX_NAMED])
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return f"it has a URL on {shown}{more}, which the user has not allowed"


def cure_in_words(tool: ToolId, call: CallArguments, urls: list[Url]) -> str:
    """Return sentences on how to make this call pass, with the entry for `grants.allow`."""
    if any(url.destination is None for url in urls):
        return (
            "Write it as https://host/path, with the host in ASCII, and with no user name, "
            "backslash, blank or control character."
        )
    selector = glob.escape(str(tool))
    if rule := _rule_for_these_hosts(selector, call, urls):
        return f"The user can add this rule to code_execution.grants.allow: {json.dumps(rule)}"
    return (
        "The user can list the host in code_execution.sandbox.network, or allow this tool any "
        f"host by adding this rule to code_execution.grants.allow: {json.dumps({'tool': selector})}"
    )


def _rule_for_these_hosts(
    selector: str, call: CallArguments, urls: list[Url]
) -> dict[str, Any] | None:
    """Return an `allow` rule for just these hosts, or None if `when` cannot express one.

    It cannot for a URL that is a dict's key, or that shares an array with other text.
    """
    arguments = {url.argument for url in urls}
    # An array fits only if all its items do, so the rule must cover the allowed URLs too.
    wanted = [url for url in call.urls() if url.argument in arguments]
    if len(wanted) > _MAX_NAMED:
        return None
    tests: dict[str, list[Any]] = defaultdict(list)
    for url in wanted:
        assert url.destination is not None
        if len(url.destination.host) > _MAX_HOST_LENGTH:
            return None
        test = url.glob or {"host": url.destination.host}
        if test not in tests[url.argument]:
            tests[url.argument].append(test)
    when = {name: each[0] if len(each) == 1 else each for name, each in tests.items()}
    rule = {"tool": selector, "when": when}
    return rule if call.passes(as_rule(read_entry(rule))) else None
