"""A notebook asks the person to fill in a server's form, or to approve a call for good."""

import pytest

from hermes_host.notebook.prompts import HOST_MARK
from tests.tools.test_what_servers_say import ACCEPTED, ASKING, told


@pytest.mark.slow
async def test_a_notebook_asks_for_each_field_of_a_servers_form(server, open_notebook):
    notebook = await open_notebook()
    cell = notebook.start(ASKING)
    for typed in ("y", "Oslo", "2", ""):
        prompt = await notebook.prompt()
        assert all(line.startswith(HOST_MARK) for line in prompt["content"]["prompt"].split("\n"))
        notebook.answer(typed, prompt)
    await notebook.finish(cell)
    assert told(server) == [ACCEPTED]


@pytest.mark.slow
async def test_a_notebook_takes_an_answer_that_is_remembered(rig, server, open_notebook):
    rig.configure(grants={"otherwise": "ask"})
    notebook = await open_notebook()
    cell = notebook.start("from hermes_tools import tools\nfor n in range(2): tools.s.w(n=n)")
    notebook.answer("any", await notebook.prompt())
    assert ((await notebook.finish(cell)).status, len(server.calls)) == ("ok", 2)
