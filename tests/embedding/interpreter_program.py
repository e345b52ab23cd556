"""Gives a host large work, and prints which settings of the interpreter were touched.

Run it with `embedded` or `command`, and a config file. It needs a process of its own, since the
host's first imports are part of what it watches.
"""

import asyncio
import gc
import json
import logging
import os
import resource
import signal
import sys
import warnings
from pathlib import Path

CELL = """
from hermes_tools import tools
pattern = "\\d"  # The compiler warns of this.
tools.s.f(rows=[{"id": 7}] * 200_000, size=1)
assert len(tools.s.f(size=5_000_000)) >= 5_000_000
"""
LARGE_CELL = CELL + "x = 1\n" * 2000
SETTERS = {
    gc: "disable enable freeze set_threshold",
    sys: "setswitchinterval setrecursionlimit set_int_max_str_digits",
    signal: "signal set_wakeup_fd",
    os: "chdir umask putenv unsetenv",
    resource: "setrlimit",
    asyncio: "set_event_loop_policy",
    logging: "basicConfig disable",
    warnings: "catch_warnings simplefilter filterwarnings resetwarnings",
}
touched = set()


def watch(module, name):
    """Note each call by our packages, so that a change that is undone later is seen too."""
    real = getattr(module, name)

    def watched(*arguments, **keywords):
        if sys._getframe(1).f_globals["__name__"].startswith("hermes_"):
            touched.add(f"{module.__name__}.{name}")
        return real(*arguments, **keywords)

    setattr(module, name, watched)


def settings():
    os.umask(umask := os.umask(0))
    return {
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "switch interval": sys.getswitchinterval(),
        "recursion limit": sys.getrecursionlimit(),
        "signals": [signal.getsignal(number) for number in sorted(signal.valid_signals())],
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "umask": umask,
        "descriptors": resource.getrlimit(resource.RLIMIT_NOFILE),
        "logging": (logging.root.level, [*logging.root.handlers], logging.getLogger("mcp").level),
        # Libraries add filters for their own categories when they are imported.
        "warnings": [each for each in warnings.filters if each[2].__module__ == "builtins"],
        "streams": (sys.stdin, sys.stdout, sys.stderr, sys.excepthook),
    }


async def embedded(config):
    before = settings()
    from hermes_host import Host

    async with Host(config) as host:
        session = await host.session()
        result = await session.execute(LARGE_CELL, inputs={"given": [1] * 100_000})
        assert result.status == "success", result.error
        assert len(await session.get("given")) == 100_000
        await host.stubs()
        touched.update(name for name, value in settings().items() if value != before[name])


def command(config):
    from hermes_host.frontends.cli import main

    main(["exec", "--config", str(config), LARGE_CELL])


if __name__ == "__main__":
    for module, names in SETTERS.items():
        for name in names.split():
            watch(module, name)
    # If a warning about the cell reached these filters, the check would take it for an error.
    warnings.filterwarnings("error", "(?s).*invalid escape sequence")
    mode, config = sys.argv[1], Path(sys.argv[2])
    try:
        asyncio.run(embedded(config)) if mode == "embedded" else command(config)
    finally:
        print(json.dumps(sorted(touched)))
