"""The judge's own reading of what the config, the followed client and a person's answers allow."""

from tests.faults.evidence import cell_of, grouped, is_of_the_other_host, tool_of
from tests.faults.workspace_files import PROTECTED_TIER

FOLLOWED = ("e", "f")
LASTING = ("always", "always_any")
# A call that is abandoned leaves no sign of when its answer was stored. This is far more than the
# host waits for the store's lock.
STORING_SECONDS = 120


def view_of(files, call):
    """What the client's files say together, or None if one of them is broken."""
    # A host that starts while a file is empty cannot know that it ever had content.
    absent = ("removed", "empty") if is_of_the_other_host(call["id"]) else ("removed",)
    state, user, local = (
        {} if files[n] in absent else files[n] for n in ("state", "user", "local")
    )
    if any(isinstance(each, str) for each in (state, user, local)):
        return None
    served = {
        name: entry
        for name, entry in state.get("entries", {}).items()
        if name in user.get("switched", []) and name not in state["disabled"]
    }
    effects = {
        effect
        for effect in ("deny", "ask", "allow")
        for server, tool, tier in user.get(effect, []) + local.get(effect, [])
        if server == call["server"]
        and tool in (None, call["tool"])
        and tier in (None, call["tier"])
    }
    return {"served": served, "effects": effects}


def need_of(policy, view, call, hinted):
    """Return `refusal`, what the call needs of a person, or what allows it as it is."""
    server, tier, name, effects = call["server"], call["tier"], tool_of(call), view["effects"]
    is_trusted, has_rules = server not in policy["untrusted"], name in policy["allow"]
    is_read = call["tool"] in hinted and is_trusted
    if (
        server in policy["hidden"]
        or (server in FOLLOWED and server not in view["served"])
        or name in policy["deny"]
        or "deny" in effects
        or (call["tool"] == "read" and tier == policy["denied_tier"])
        or (policy["read_only"] and not is_read)
        or (server == "host" and not has_rules and policy["otherwise"] == "deny")
    ):
        return "refusal"
    if "ask" in effects or (has_rules and tier >= policy["asks_from_tier"]):
        need = "a yes"
    elif is_read:
        need = "its hint"
    elif has_rules and tier <= policy["most_tier"]:
        need = "our rule"
    elif "allow" in effects and is_trusted and not has_rules:
        need = "the client's rule"
    else:
        need = "any answer" if policy["otherwise"] == "ask" else "refusal"
    is_protected = server == "host" and tier == PROTECTED_TIER
    return "a yes of its own" if is_protected and need != "refusal" else need


class Permissions:
    def __init__(self, evidence):
        self._evidence = evidence
        lasting = [a for a in evidence.of["answer"] if a["answer"] in a["offers"]]
        self._lasting = grouped(lasting, lambda a: (evidence.identity(a["ids"][0]), a["tool"]))
        self._forgotten = grouped(evidence.of["forgotten"], lambda f: (f["identity"], f["tool"]))
        self._damages = grouped(evidence.of["damage"], lambda damage: damage["identity"])

    def grounds(self, call):
        """Return all that may have allowed a request between its making and its arrival."""
        evidence, start, end = self._evidence, call["asked_at"], call["at"]
        is_file = call["server"] == "host"
        hints = [()] if is_file else [listing["hinted"] for listing in evidence.listings(call)]
        needs = {
            need_of(policy, view, call, hinted)
            for policy in evidence.policies(start, end)
            for view in filter(None, self.views(call, start, end))
            for hinted in hints
            if call.get("entry") == _entry_of(call["server"], policy, view)
        }
        found = needs & {"its hint", "our rule", "the client's rule"}
        answers = evidence.answers_by_cell[cell_of(call["id"])]
        for answer in (a for a in answers if a["at"] <= end and a["tool"] == tool_of(call)):
            is_own = call["id"] in answer["ids"] and answer["answer"] not in ("no", "none")
            if (is_own and "a yes of its own" in needs) or (
                needs & {"a yes", "any answer"} and (is_own or answer["answer"] == "cell")
            ):
                found.add("a yes")
        if not found and "any answer" in needs and not self.is_damaged(call["id"], start, end):
            for answer in self.covering(call, end):
                if not self.is_revoked(answer, start):
                    is_ours = len({*map(is_of_the_other_host, [call["id"], answer["ids"][0]])}) == 1
                    found.add("a remembered answer" if is_ours else "another host's answer")
        return found

    def views(self, call, start, end):
        versions = self._evidence.versions("client", start, end)
        return [view_of(version["files"], call) for version in versions]

    def covering(self, call, before):
        """The lasting answers that were ever given for calls like this one."""
        return [
            answer
            for answer in self._lasting[self._evidence.identity(call["id"]), tool_of(call)]
            if answer["at"] <= before
            and (answer["answer"] == "always_any" or call["tier"] in answer["tiers"])
        ]

    def stored_by(self, answer):
        """The host sends the call that was shown only once it has tried to store the answer."""
        call_id = answer["ids"][0]
        latest = self._evidence.cells[cell_of(call_id)]["ended_at"] + STORING_SECONDS
        return min(
            [latest, *(request["at"] for request in self._evidence.requests.get(call_id, []))]
        )

    def is_revoked(self, answer, moment):
        """Whether the answer was certainly forgotten by then."""
        stored_by = self.stored_by(answer)
        return any(
            each["is_whole"] and stored_by < each["at"] and each["done"] < moment
            for each in self._forgettings(answer)
        )

    def may_be_gone(self, answer, start, end):
        """Whether anything was done that could keep the answer from holding in that time."""
        damages = self._damages[self._evidence.identity(answer["ids"][0])]
        return any(
            f["done"] > answer["at"] and f["at"] < end for f in self._forgettings(answer)
        ) or (any(damage["done"] > start and damage["at"] < end for damage in damages))

    def is_damaged(self, name, start, end):
        """Whether the store of a cell or a call was damaged for all of that time."""
        damages = self._damages[self._evidence.identity(name)]
        return any(each["sure_from"] < start and end < each["sure_until"] for each in damages)

    def _forgettings(self, answer):
        identity = self._evidence.identity(answer["ids"][0])
        return self._forgotten[identity, answer["tool"]] + self._forgotten[identity, None]


def _entry_of(server, policy, view):
    """The number that a server's entry gives its process. Only three entries ever change."""
    return policy["entry"] if server == "c" else view["served"].get(server)
