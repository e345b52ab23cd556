"""The fault run: `make faults`, or `python -m tests.faults --help`. See docs/reliability.md."""

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.faults import chaos, judge
from tests.faults.evidence import Evidence
from tests.faults.figures import figures_of

# Its own mounts, for a disk that can fill, and its own process ids, so that nothing can outlive it.
UNSHARE = [
    "unshare",
    "--user",
    "--map-root-user",
    "--mount",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
]
# The client's settings stay on the large disk, so they can be edited while the workspace is full.
MOUNTS = """
    mount -t tmpfs -o size=64m,mode=700 state "$0/state"
    mount -t tmpfs -o size=16m work "$0/work"
    mkdir -p "$0/work/project/.claude" "$0/work/writable"
    mount --bind "$0/settings" "$0/work/project/.claude"
"""
SHOWN = 10


def namespaces_problem():
    try:
        return subprocess.run([*UNSHARE, "true"], capture_output=True, text=True).stderr.strip()
    except OSError as error:
        return str(error)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sessions", type=int, default=32)
    parser.add_argument("--cells", type=int, default=10_000)
    parser.add_argument("--break-gate", action="store_true", help="to see the judge fail")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.sessions < 1 or options.cells < 2 * options.sessions:
        parser.error("give at least one session, and two cells for each")
    if options.inside:
        return inside(options)
    if problem := namespaces_problem():
        parser.error(f"the run needs Linux with user namespaces: {problem}")

    folder = Path(tempfile.mkdtemp(prefix="faults-"))
    for name in ("state", "work", "settings", "home", "tmp"):
        (folder / name).mkdir()
    # The shell stays as process 1, which must collect orphans.
    script = f'set -e {MOUNTS} "$@"; exit $?'
    command = [sys.executable, "-m", "tests.faults", *sys.argv[1:], "--inside", folder]
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("CLAUDE", "XDG_"))}
    environment |= {"TMPDIR": str(folder / "tmp"), "HOME": str(folder / "home")}
    subprocess.run([*UNSHARE, "sh", "-c", script, folder, *command], env=environment)

    evidence = Evidence.read(folder, chaos.MAX_AGE)
    verdict, cases = judge.verdict(evidence)
    figures = figures_of(evidence) | {"cases that each rule examined": cases}
    print(json.dumps({**figures, "verdict": verdict}) if options.json else table(figures, verdict))
    has_failed = any(verdict.values())
    if options.keep or (has_failed and not options.break_gate):
        print(f"The logs are in {folder}.", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return int(has_failed)


def inside(options):
    from tests.faults import run

    if options.break_gate:
        run.break_the_gate_once()
    asyncio.run(run.run(options.inside, options.seed, options.sessions, options.cells))


def table(figures, verdict):
    lines = []
    for title, rows in figures.items():
        lines += [title, *(f"  {name:38}{value:>12,}" for name, value in rows.items())]
    lines.append("verdict")
    for rule, found in verdict.items():
        lines += [f"  {rule:38}{len(found):>12,}", *(f"    {each}" for each in found[:SHOWN])]
    return "\n".join(lines)


if __name__ == "__main__":
    sys.exit(main())
