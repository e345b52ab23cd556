"""hermes-kernel beside its baselines, and with `--peers DIR` beside ipybox and FastMCP.

Each contestant is a process of its own, and they take turns at each work in every round.

`--beside COMMIT...` adds earlier commits of this repository, and measures calls, an empty cell and
the start of `serve`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import uv

HERE = Path(__file__).parent
OURS = "host"
WORKS = {
    "call": ("a tool call, 1,000 in a row", "sdk"),
    "real": ("a call to mcp-server-time, 300 in a row", "sdk"),
    "rules": ("a call with 100 rules, 10 on its tool", "no rules"),
    "globs": ("all 100 on its tool, as texts and globs", "no rules"),
    "regexes": ("all 100 on its tool, as regex and not", "no rules"),
    "following": ("a call to a server of Claude Code's, as a mean", "own config"),
    "rewriting": ("the same, as 5 MB of its state is rewritten each second", "own config"),
    "cell": ("an empty cell", "ipykernel"),
    "session": ("a new session's first result", "ipykernel"),
    "sessions": ("20 fresh sessions in a row", "ipykernel"),
    "start": ("process start to the first result", "ipykernel"),
    "initialize": ("serve, start to initialize answered", "sdk"),
    "serve": ("serve, start to a cell's first tool result", "sdk"),
    "concurrent": ("50 concurrent 100 ms calls", "sdk"),
    "text": ("a 10 MB result, as text", "sdk"),
    "rows": ("a 10 MB result, as rows", "sdk"),
    "memory": ("an idle session's PSS (MB)", "ipykernel"),
    "window": ("PSS of a window with five real servers and no cell (MB)", "direct"),
    "window-cpu": ("its CPU time in its first 10 s", "direct"),
    "window-used": ("its PSS after a cell has used one server (MB)", "direct"),
}
WORKS_OF_COMMITS = ["call", "real", "cell", "serve"]
SOURCE_FOLDERS = ["host", "kernel", "stubs"]
NODE_SERVERS = [
    f"@modelcontextprotocol/server-{name}@2026.8.31"
    for name in ("filesystem", "memory", "sequential-thinking")
]
PEERS = {"ipybox": ["ipybox==0.9.2", "mcp<2"], "fastmcp": ["fastmcp[code-mode]==4.2.*"]}


class Contestant:
    def __init__(self, name, python, folder, kind=None):
        """`kind` chooses its program in `contestants`, where that differs from its name."""
        self.name, self._kind = name, kind or name
        self._arguments = name, python, folder, kind
        places = {"XDG_STATE_HOME": f"{folder}/state-{name}", "IPYTHONDIR": f"{folder}/ipython"}
        places["PATH"] = f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"
        (workspace := Path(folder, name)).mkdir(exist_ok=True)
        started = time.perf_counter()
        self._process = subprocess.Popen(
            [python, HERE / f"contestants/the_{self._kind}.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if self._kind == OURS else subprocess.DEVNULL,
            text=True,
            cwd=workspace,
            env=os.environ | places,
        )
        self.works = self._read() + ([] if name == "sdk" else ["start"])
        self._start_time = (time.perf_counter() - started) * 1000

    def measure(self, work):
        if work == "start":
            with Contestant(*self._arguments) as another:
                return [another._start_time]
        print(work, file=self._process.stdin, flush=True)
        return self._read()

    def _read(self):
        for line in self._process.stdout:
            if line.startswith("@"):
                return json.loads(line[1:])
        sys.exit(f"the_{self._kind}.py failed for {self.name}. Run it alone to see why.")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate(timeout=60)


def installed(name, folder):
    python = folder.absolute() / name / "bin/python"
    if not python.exists():
        subprocess.check_call([uv.find_uv_bin(), "venv", "-q", "-p", sys.executable, folder / name])
    install = [uv.find_uv_bin(), "pip", "install", "-q", "--compile-bytecode", "-p", python]
    subprocess.check_call([*install, *PEERS[name]])
    return python


def start_commit(commit, folder):
    """A contestant that runs this commit's source, with this environment's other packages."""
    name = subprocess.check_output(["git", "rev-parse", "--short", commit], text=True).strip()
    (tree := Path(folder, f"source-{name}")).mkdir()
    archive = subprocess.check_output(["git", "archive", commit, *SOURCE_FOLDERS])
    subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    subprocess.check_call([sys.executable, "-m", "compileall", "-q", tree])
    # PYTHONPATH would not reach the sandboxed kernel, so the commit needs a venv.
    venv.create(tree / "venv", symlinks=True)
    paths = [*(tree / each for each in SOURCE_FOLDERS), sysconfig.get_path("purelib")]
    [packages] = tree.glob("venv/lib/python*/site-packages")
    (packages / "commit.pth").write_text("".join(f"{path}\n" for path in paths))
    contestant = Contestant(name, tree / "venv/bin/python", folder, OURS)
    sources = contestant.measure("sources")
    assert all(Path(source).is_relative_to(tree) for source in sources), sources
    contestant.works = WORKS_OF_COMMITS
    return contestant


def percentile_95(samples):
    return sorted(samples)[(len(samples) * 95 + 99) // 100 - 1]


def figure(rounds):
    samples = [sample for one in rounds for sample in one]
    median, p95 = statistics.median(samples), percentile_95(samples)
    return "{} ({})".format(*(f"{n:.3g}" if n < 100 else f"{n:,.0f}" for n in (median, p95)))


def spread(ratios):
    figures = statistics.median(ratios), min(ratios), max(ratios)
    return "{}x ({} to {})".format(*(f"{n:.3f}" if n < 0.1 else f"{n:.2f}" for n in figures))


def median_ratios(ours, theirs):
    """One for each round."""
    return [statistics.median(a) / statistics.median(b) for a, b in zip(ours, theirs, strict=True)]


def report_commits(samples, works, commits):
    print("\n| Work | Source | Time | To the baseline | The working tree to it |")
    print("|---" * 5 + "|")
    for work in works:
        title, baseline = WORKS[work]
        for name in [OURS, *commits]:
            rounds = samples[work, name]
            to_baseline = spread(median_ratios(rounds, samples[work, baseline]))
            to_it = "" if name == OURS else spread(median_ratios(samples[work, OURS], rounds))
            source = "the working tree" if name == OURS else name
            print("|", " | ".join([title, source, figure(rounds), to_baseline, to_it]), "|")


def report(samples, works, peers):
    print("Medians in ms, with the 95th percentile in brackets. A ratio has its rounds' range.\n")
    print("| Work | hermes-kernel | Baseline | Ratio |", *(f"{name} |" for name in peers))
    print("|---" * (4 + len(peers)) + "|")
    for work in works:
        title, baseline = WORKS[work]
        ours, theirs = samples[work, OURS], samples[work, baseline]
        ratios = median_ratios(ours, theirs)
        others = [figure(samples[work, name]) if samples[work, name] else "" for name in peers]
        cells = [title, figure(ours), f"{baseline} {figure(theirs)}", spread(ratios)]
        print("|", " | ".join([*cells, *others]), "|")
        if work == "call":
            ratios = [
                percentile_95(a) / percentile_95(b) for a, b in zip(ours, theirs, strict=True)
            ]
            print(
                "| the same, at the 95th percentile | | |", spread(ratios), "|" + " |" * len(peers)
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=", ".join(WORKS))
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--peers", type=Path, metavar="DIR", help="where their venvs are kept")
    parser.add_argument("--beside", nargs="+", default=[], metavar="COMMIT")
    options = parser.parse_args()
    works = options.works or (WORKS_OF_COMMITS if options.beside else list(WORKS))
    if any(work.startswith("window") for work in works):
        install = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"]
        subprocess.check_call([*install, "--prefix", Path(sys.prefix, "servers"), *NODE_SERVERS])
    peers = {name: installed(name, options.peers) for name in PEERS if options.peers}
    pythons = dict.fromkeys((OURS, "sdk", "ipykernel"), sys.executable) | peers
    samples = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        field = [stack.enter_context(Contestant(*entry, folder)) for entry in pythons.items()]
        commits = [stack.enter_context(start_commit(each, folder)) for each in options.beside]
        field += commits
        field[0].measure("idle")
        for number in range(options.rounds + 1):
            for work in works:
                if number == 0 and work in ("sessions", "memory"):
                    continue  # The first round only warms up.
                for contestant in field[:: 1 if number % 2 else -1]:
                    if work in contestant.works:
                        measured = contestant.measure(work)
                        if not isinstance(measured, dict):  # Else it has its own baseline.
                            measured = {contestant.name: measured}
                        for name, times in measured.items() if number else ():
                            samples[work, name].append(times)
    report(samples, works, peers)
    if commits:
        shared = [work for work in works if work in WORKS_OF_COMMITS]
        report_commits(samples, shared, [commit.name for commit in commits])


if __name__ == "__main__":
    main()
