"""A cell's string literals have the values that Python gives them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_kernel.ipython.transformer import Transformer
from hermes_stubs.check.cell_source import read_cell

AWKWARD = [
    *(">>> 1 + 1", "    >>> x", "... y", "In [4]: x", "   ...: y", "   ", "\t", "", "  indented"),
    *("%time 1", "!ls", "%%bash", "x?", "a\u2028!b", "\f%c", "\x85>>> d", "# e", "x = !f"),
]
LITERALS = st.builds(
    lambda prefix, quote, lines: f"{prefix}{quote}{chr(10).join(lines)}{quote}",
    st.sampled_from(["", "r", "f"]),
    st.sampled_from(['"""', "'''"]),
    st.lists(st.sampled_from(AWKWARD), max_size=5),
)
FORMS = ["s = {}", "  # note\ns = {}", "if True:\n    s = ({},)", "def f():\n  return {}\ns = f()"]


class Shell:
    def system(self, command):
        pass


def value_of(code):
    exec(code, namespace := {"get_ipython": Shell})
    return namespace["s"]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(LITERALS, st.sampled_from(FORMS), st.sampled_from(["", "!true\n"]))
def test_a_literal_keeps_its_value_with_or_without_a_magic_beside_it(literal, form, magic):
    code = form.format(literal)
    assert value_of(Transformer().transform_cell(magic + code)) == value_of(code)
    if checked := read_cell(magic + code):
        assert value_of(checked.text) == value_of(code)


@pytest.mark.parametrize(
    "pasted",
    [
        ">>> s = 1\n>>> s += 1",
        "# From the manual\n>>> if True:\n...     s = 2",
        "s = 1\n>>> s += 1",
        "In [1]: s = 2",
        "In [1]: if True:\n   ...:     s = 2",
        "\n    s = 1\n\n    s += 1",
    ],
)
def test_a_pasted_session_or_an_indented_block_still_runs(pasted):
    assert value_of(Transformer().transform_cell(pasted)) == 2


@pytest.mark.shared_kernel
async def test_cells_runs_and_writefile_get_the_text_as_it_was_written(rig):
    text = "a\nIn [4]: x\n>>> 1 + 1\n   \nb\n"
    code = f's = """{text}"""\ns'
    assert (await rig.run(code)).result == repr(text)
    assert (await (await rig.host()).run_python(code)).result == repr(text)
    await rig.run(f"%%writefile notes.txt\n{text}")
    assert (rig.workspace / "notes.txt").read_text() == text


@pytest.mark.shared_kernel
async def test_generated_programs_give_in_a_real_cell_what_python_gives(rig):
    programs = []

    @settings(derandomize=True, database=None, max_examples=100)
    @given(LITERALS, st.sampled_from(FORMS))
    def collect(literal, form):
        programs.append(form.format(literal))

    collect()
    assert len(programs) > 50
    for code in programs:
        assert (await rig.run(f"{code}\nprint(ascii(s))")).output == f"{value_of(code)!a}\n", code
