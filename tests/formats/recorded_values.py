"""Values that YAML libraries read in different ways, and a way to store them as a recording.

Run it from the checkout, with the Python of an environment that has a release installed:

    RELEASE/bin/python -m tests.formats.recorded_values tests/formats/recording-COMMIT.yaml
"""

import sys
from pathlib import Path

from hermes_host.config.secrets.redaction import Redactor
from hermes_host.frontends.pytest_plugin import recording_file

WORDS = """
    1e3 1E3 1e+3 1e-3 -1e3 1.0e3 1.e3 1.0e+3 .5e3 .5 -.5 +.5 5. ._ ._5 1.10 .inf -.inf .nan inf
    08 09 -08 007 0 -0 +1 0o7 0O7 -0o7 0x1F 0x1e3 0b11 1_000 _1 -_1 +_ 0_8 1__ 1:30 1:60 0:30 1:30.5
    y Y n N yes Yes YES no No NO on off On OFF true True false tRue null Null ~ nil = << ! & * - ? :
    2024-01-02 2024-1-2 2024-01-02T03:04:05Z 2024-01-02t03:04:05.6+01:00 2024-13-45 03:04:05
    ?a :a a: a?b -a --- ... #a a#b %a @a `a [a] {a} a,b 'a' "a" \\n café 日本語 😀
"""
TEXTS = [
    *WORDS.split(),
    *("", " ", " a", "a ", "a: b", "a #b", "- a", "2024-01-02 03:04:05", "a\tb", "a\u00a0b"),
    *("a\nb", "a\nb\n", "a\n\n", "\n", "\na", " a\nb", "a \nb", "a\n  b\n", "a\r\nb", "#a\n---\n"),
    *("\x00", "\x1b[0m", "\x85", "\u2028", "\ufeff", "\ud800"),
    *("word " * 50, "two  spaces " * 20 + "end", "x" * 120, "a\t b\\ " * 40, "it's: so " * 20),
]
OTHERS = [0, -7, 2**70, 1.5, -0.0, 1000.0, 1e20, 1e-7, 1.5e300, float("inf"), True, False, None]
VALUES = {"texts": TEXTS, "keys": dict.fromkeys(TEXTS, 1), "others": [*OTHERS, [], {}, [[1]]]}


def write(path, values):
    call = recording_file.RecordedCall(tool="f", arguments=values)
    scrubber = recording_file.Scrubber(Redactor, [], dict)
    recording_file.write(path, {"s": recording_file.Track(calls=[call])}, scrubber)


if __name__ == "__main__":
    write(Path(sys.argv[1]), VALUES)
