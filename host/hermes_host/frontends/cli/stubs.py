"""`hermes-kernel stubs`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hermes_host.errors import HostError
from hermes_host.frontends.cli import common

if TYPE_CHECKING:
    from hermes_host import Host


@click.command("stubs")
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The folder to write to. It is made if need be.",
)
@common.config_option
@common.json_option
def command(out: Path, config: Path | None, as_json: bool) -> None:
    """Write hermes_tools.py and its .pyi for the callable tools, for editors and type checkers."""

    async def work(host: "Host") -> int:
        files = {out / name: text for name, text in (await host.stubs()).items()}
        try:
            _write(files)
        except OSError as error:
            raise HostError(f"Cannot write to {error.filename}: {error.strerror}.") from None
        paths = [str(path) for path in files]
        click.echo(json.dumps({"files": paths}) if as_json else "\n".join(paths))
        common.warn(*host.warnings())
        return 0

    common.run_with_host(config, work)


def _write(files: dict[Path, str]) -> None:
    from hermes_stubs.typed_module import HEADER

    for path in files:
        if path.is_symlink() or (path.exists() and not _starts_with(path, HEADER.rstrip())):
            raise HostError(f"{path} was not written by this command. Move it, or change --out.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


def _starts_with(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes().startswith(text.encode())
