"""Lays out a client's files in a scratch home and project, and reads them with its reader."""

import json

from hermes_host.config.following.files import Files
from hermes_host.config.following.readers.table import read_client
from hermes_host.config.following.start import Start
from hermes_host.sandbox.hiding import Pattern


class Layout:
    def __init__(self, client, folder):
        self.client = client
        self.home, self.root = folder.resolve() / "home", folder.resolve() / "work/project"
        self.system = folder.resolve() / "system"
        self.write(self.root / ".git/HEAD", "ref: refs/heads/main\n")
        self.variables = {"HOME": str(self.home), "PATH": "/usr/bin"}
        self.ours = set()

    def write(self, path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return path

    def view(self, *flags, folder=None, **variables):
        start = Start(folder or self.root, self.variables | variables, (self.client, *flags))
        return read_client(self.client, start, Files(), frozenset(self.ours))


def deciding(view, tool, server="db"):
    """Return the rule that the gate would go by, or None."""
    order = ["deny", "ask", "allow"]
    return min(view.rules.select(server, tool), key=lambda r: order.index(r.effect), default=None)


def effects(view, *tools, server="db"):
    rules = [deciding(view, tool, server) for tool in tools]
    return [rule and rule.effect for rule in rules]


def states(view):
    return {name: server.state for name, server in view.servers.items()}


def is_hidden(view, path):
    return any(_covers(glob, path) for glob in view.unreadable)


def edit_effect(view, path):
    found = {rule.effect for rule in view.edit_rules if _covers(rule.glob, path)}
    return next((effect for effect in ("deny", "ask") if effect in found), None)


def _covers(glob, path):
    pattern = Pattern.parse(glob, path.parent)
    return any(pattern.fits(str(step)) for step in (path, *path.parents))
