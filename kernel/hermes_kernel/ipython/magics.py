"""`%tools` and `%calls`. The host makes both tables."""

from typing import Any

from hermes_kernel.channel import rpc


def register(shell: Any) -> None:
    def tools(line: str) -> None:
        """List the tools, and why each refused one is refused. `%tools WORDS` searches."""
        shell.display_pub.publish(rpc.host.request("table", kind="tools", query=line))

    def calls(line: str) -> None:
        """List the last cell's tool calls, with their timings and what was left of the budget."""
        shell.display_pub.publish(rpc.host.request("table", kind="calls", query=""))

    for magic in (tools, calls):
        shell.register_magic_function(magic)
