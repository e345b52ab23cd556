"""The commands `install`, `lab` and `kernel`, which let Jupyter use a host as its kernel.

`install` and `lab` write their options into a kernelspec. Jupyter then runs `kernel` with them.
"""

import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hermes_host.frontends import cli_common

if TYPE_CHECKING:
    from hermes_host.frontends.jupyter.kernelspec import Stamp

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = (
    click.option("--network", is_flag=True, help="Let cells use the network."),
    click.option("--pip", is_flag=True, help="Let %pip install any package."),
    click.option(
        "--max-tool-calls", type=click.IntRange(min=0), metavar="N", help="Each cell's budget."
    ),
    cli_common.config_option,
    cli_common.client_option,
)


def notebook_options(function: Function) -> Function:
    """Add the options of `NotebookOptions` to a command."""
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


@dataclass(frozen=True)
class NotebookOptions:
    """The command-line options that a kernelspec remembers."""

    network: bool
    pip: bool
    max_tool_calls: int | None
    config: Path | None
    client: str | None

    @property
    def are_defaults(self) -> bool:
        has_flags = any(value is not None for value in self.flags.values())
        return not (self.config or self.client or has_flags)

    @property
    def flags(self) -> dict[str, Any]:
        """The options as keys of `code_execution`. An option that was not given is None."""
        return {
            "sandbox": {"network": True} if self.network else None,
            "dependencies": {"allow": True} if self.pip else None,
            "max_tool_calls": self.max_tool_calls,
        }

    @property
    def words(self) -> list[str]:
        """The options as a command line."""
        words = ["--network"] * self.network + ["--pip"] * self.pip
        if self.max_tool_calls is not None:
            words += ["--max-tool-calls", str(self.max_tool_calls)]
        if self.client:
            words += ["--client", self.client]
        if self.config:
            words += ["--config", str(self.config)]
        return words

    @classmethod
    def of(cls, spec: dict[str, Any]) -> "NotebookOptions":
        """Read the options back from a kernelspec's command line."""
        words = spec["argv"][spec["argv"].index("kernel") + 1 :]
        given = kernel.make_context("kernel", words, resilient_parsing=True).params
        return cls(**{field.name: given[field.name] for field in fields(cls)})

    def amended(self, newer: "NotebookOptions") -> "NotebookOptions":
        """Return these options with the flags of `newer` added. The config stays the same."""
        calls = self.max_tool_calls if newer.max_tool_calls is None else newer.max_tool_calls
        network = self.network or newer.network
        pip = self.pip or newer.pip
        return NotebookOptions(
            bool(network), bool(pip), calls, self.config, newer.client or self.client
        )

    def kernelspec(self, name: str, *, is_for_lab: bool = False) -> dict[str, Any]:
        """Return a kernelspec with these options.

        Raises ConfigError for an invalid config, so that the user need not wait for the first cell
        to learn of it.
        """
        from hermes_host.config.loading import ForNotebook
        from hermes_host.config.source import ConfigSource, find_config
        from hermes_host.frontends.jupyter.kernelspec import kernelspec, stamped, title

        source = ConfigSource(ForNotebook(self.config or find_config(), self.flags))
        cli_common.warn(*source.last_valid.warnings)
        # The path is written out because Jupyter may be started without that variable.
        is_named = self.config or os.environ.get("HERMES_KERNEL_CONFIG")
        arguments = ["kernel", *replace(self, config=source.path if is_named else None).words]
        return stamped(kernelspec(title(name), arguments), name, is_for_lab=is_for_lab)


@click.command("install")
@click.option("--user", is_flag=True, help="Install for this user (the default).")
@click.option("--sys-prefix", is_flag=True, help="Install into this Python environment.")
@click.option(
    "--prefix", type=click.Path(path_type=Path), metavar="DIR", help="Into DIR/share/jupyter."
)
@click.option("--name", help="A name other than hermes, to keep several configs side by side.")
@notebook_options
def install(
    user: bool, sys_prefix: bool, prefix: Path | None, name: str | None, **options: Any
) -> None:
    """Register the Jupyter kernelspec hermes. It remembers the config and these options.

    Without --config, the options are added to those of the kernelspec that is installed.
    """
    from hermes_host.frontends.jupyter import kernelspec

    if user + sys_prefix + (prefix is not None) > 1:
        raise cli_common.BadUsage("Give only one of --user, --sys-prefix and --prefix.")
    name = (name or kernelspec.NAME).lower()
    chosen = NotebookOptions(**options)
    prefix = Path(sys.prefix) if sys_prefix else prefix
    is_amending = not (chosen.config or chosen.are_defaults)
    folder, earlier = next(kernelspec.installed_at(name, prefix), (None, None))
    if is_amending and earlier:
        chosen = NotebookOptions.of(earlier).amended(chosen)
    if is_amending and folder and not user:
        kernelspec.replace_at(folder, chosen.kernelspec(name))
    else:
        folder = kernelspec.install(chosen.kernelspec(name), name, prefix)
    click.echo(f"Installed the kernelspec {name} in {folder}")


@click.command("lab", context_settings={"ignore_unknown_options": True})
@notebook_options
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def lab(arguments: tuple[str, ...], **options: Any) -> None:
    """Open JupyterLab on the kernel hermes, without installing it. ARGUMENTS go to JupyterLab.

    The options are added to those of an installed kernelspec hermes.
    """
    from hermes_host.frontends.jupyter import kernelspec

    name = kernelspec.NAME
    chosen = NotebookOptions(**options)
    installed = kernelspec.installed(name) if chosen.are_defaults else None
    if not chosen.are_defaults:
        chosen = _with_earlier_install(chosen, name)
    spec = installed or chosen.kernelspec(name, is_for_lab=True)
    # The stamp marks the temporary copy, so that `install` does not change it by mistake.
    if installed:
        spec = kernelspec.stamped(installed, name, is_for_lab=True)
    sys.exit(kernelspec.run_lab(arguments, spec, name))


# Some frontends add options that are meant for ipykernel.
@click.command(
    "kernel",
    hidden=True,
    context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
)
@click.option("--connection-file", type=click.Path(path_type=Path), required=True)
@notebook_options
def kernel(connection_file: Path, **options: Any) -> None:
    """Run a notebook's host on the sockets that Jupyter has chosen."""
    import asyncio

    from hermes_host.frontends.jupyter import kernelspec
    from hermes_host.frontends.jupyter.process import serve_notebook

    chosen = NotebookOptions(**options)
    stamp = kernelspec.stamp_in(os.environ)
    if stamp is not None:
        chosen = _with_later_install(chosen, stamp)
    custom_name = stamp.name if stamp and stamp.name != kernelspec.NAME else None
    path = connection_file.absolute()
    asyncio.run(serve_notebook(path, chosen.config, chosen.flags, custom_name, chosen.client))


def _with_earlier_install(chosen: NotebookOptions, name: str) -> NotebookOptions:
    """Add the options of the installed kernelspec, and say so. `--config` replaces its config."""
    from hermes_host.frontends.jupyter import kernelspec

    _, spec = next(kernelspec.installed_at(name), (None, None))
    if spec is None:
        return chosen
    earlier = NotebookOptions.of(spec)
    if chosen.config:
        earlier = replace(earlier, config=chosen.config, client=None)
    both = earlier.amended(chosen)
    if both != chosen:
        cli_common.warn(
            f"With the options of the installed kernelspec, this runs {shlex.join(both.words)}. "
            "`hermes-kernel install` with no option clears them."
        )
    return both


def _with_later_install(chosen: NotebookOptions, stamp: "Stamp") -> NotebookOptions:
    """Apply the options of an `install` that ran after Jupyter read the kernelspec."""
    from hermes_host.frontends.jupyter import kernelspec

    _, spec = next(kernelspec.installed_at(stamp.name), (None, None))
    if spec is None:
        return chosen
    installed = kernelspec.stamp_in(spec.get("env", {}))
    if installed is None or installed.written_at <= stamp.written_at:
        return chosen
    newer = NotebookOptions.of(spec)
    return chosen.amended(newer) if stamp.is_for_lab else newer
