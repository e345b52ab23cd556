"""What the commands share: options, exit statuses, and running a host until done or signalled."""

import resource
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

if TYPE_CHECKING:
    from hermes_host.host import Host

FAILED = 1
BAD_USAGE = 2
TIMED_OUT = 124
_DESCRIPTORS = 16384

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Default: $HERMES_KERNEL_CONFIG, then config.yaml in the user's config folder.",
)
CLIENTS = ("claude-code", "codex", "opencode", "gemini", "cursor", "vscode", "claude-desktop")
client_option = click.option(
    "--client",
    type=click.Choice(CLIENTS, case_sensitive=False),
    help="Use the servers and rules of only this client. By default, of all that are followed.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class BadUsage(click.ClickException):
    """A fault in the command line or the config. It is printed without a traceback."""

    exit_code = BAD_USAGE


def run_with_host(
    config: Path | dict[str, Any] | None,
    work: Callable[["Host"], Awaitable[int]],
    *,
    starts: bool = True,
    for_a_person: bool = True,
    **options: Any,
) -> NoReturn:
    """Run `work` with a new host, close the host, and exit with the status that `work` returned.

    If `starts` is false, `work` must start the host itself. A signal also closes the host.
    """
    import asyncio

    from hermes_host import Host
    from hermes_host.config.source import find_config

    _allow_many_descriptors()

    async def run() -> int:
        host = Host(
            find_config() if config is None else config, for_a_person=for_a_person, **options
        )
        try:
            if starts:
                await host.start()
            task = asyncio.ensure_future(work(host))
            signalled: asyncio.Queue[int] = asyncio.Queue()
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, signalled.put_nowait, number)
            first_signal = asyncio.create_task(signalled.get())
            await asyncio.wait([task, first_signal], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return task.result()
        finally:
            await host.close()
        # The process ends by raising the signal again, because a thread that is reading stdin would
        # hold up a normal exit.
        signal.signal(first_signal.result(), signal.SIG_DFL)
        signal.raise_signal(first_signal.result())
        return FAILED

    sys.exit(asyncio.run(run()))


def _allow_many_descriptors() -> None:
    """Raise the limit on open files.

    The host holds about 15 descriptors for each kernel, so the usual limit of 1,024 would stop it
    at about 55 sessions.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def run_remotely(work: Coroutine[Any, Any, int]) -> NoReturn:
    """Run a command that has no host of its own, and exit with the status that `work` returns."""
    import asyncio

    try:
        sys.exit(asyncio.run(work))
    except KeyboardInterrupt:
        # The process ends by the signal, as it does in `run_with_host`.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
        raise


def warn(*warnings: str | None) -> None:
    for warning in filter(None, warnings):
        click.echo(f"warning: {printable(warning)}", err=True)


def printable(text: str) -> str:
    """Escape each character that a terminal might act on, except for line breaks."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
