"""Finding cells and calls in the history."""

import json
import time

import pytest

from hermes_host import NotFound
from hermes_host.config.models import History
from hermes_host.storage.history.reading import Filter, find, find_in
from hermes_host.storage.history.writer import Writer
from tests.bench.history import midnight, record_cells
from tests.support import run_program


async def test_the_filters_of_calls_hold_for_one_and_the_same_call(rig, server):
    rig.configure(grants={"allow": ["s/*"]}, history={"arguments": "full"})
    async with rig.cell() as cell:
        await cell.attempt("s/f", query="read only")
        await cell.attempt("s/w", issue=412, title='Zoë said "50%"\\')
        await cell.attempt("s/w", long='a "clipped" é' + "x" * 100_000)
    host = await rig.host()
    for filters, count in [
        ({"arguments": "READ only"}, 1),
        ({"arguments": "read only", "calls": "written"}, 0),
        ({"arguments": "412", "tool": "s/f"}, 0),
        ({"tool": "s/f", "calls": "written"}, 0),
        ({"arguments": '"issue": 412, "title": "Zoë', "tool": "s", "calls": "written"}, 1),
        ({"arguments": 'Zoë said "50%"\\'}, 1),
        ({"arguments": '"clipped" é'}, 1),
        ({"arguments": "Z%said"}, 0),
        ({"arguments": "' OR 1=1 --"}, 0),
    ]:
        assert len(await host.history(**filters)) == count, filters


async def test_paging_reaches_each_cell_once_though_many_began_at_the_same_time(tmp_path):
    folders, now = [tmp_path / "a", tmp_path / "b"], time.time()
    for folder in folders:
        writer = Writer(folder, History())
        for number in range(10):
            row = dict.fromkeys(("host", "source", "session", "folder", "language", "code"), "")
            row |= {"id": f"{number}{folder.name}", "started_at": now + number // 4, "status": ""}
            writer.put(row["id"], None, row)
        await writer.close()
    ids = []
    while page := find_in(folders, Filter(before=ids[-1] if ids else None), 3):
        ids += [cell["id"] for cell in page]
    assert ids == [f"{number}{name}" for number in range(9, -1, -1) for name in "ba"]
    with pytest.raises(NotFound):
        find(folders[0], Filter(before="pruned"), 3)


@pytest.mark.slow
async def test_the_command_has_the_filters_of_the_page(rig):
    state = rig.folder / "xdg_state_home/hermes-kernel"
    await record_cells(state, cells=40, calls=2, days=4)
    newer = find(state, Filter(text="Cell 20"), 1)[0]["id"]
    since, until = (time.strftime("%Y-%m-%d", time.localtime(midnight(n))) for n in (2, 1))
    words = ["--since", since, "--until", until, "--before", newer, "--tool", "server1"]
    found = run_program("history", "--json", *words, "--arguments", "order 2").stdout
    assert [cell["label"] for cell in json.loads(found)] == ["Cell 24", "Cell 28"]
    assert "until" in run_program("history", "--until", "soon").stderr
