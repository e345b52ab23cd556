"""The kernel that is started ahead of time."""

import subprocess

import pytest

from tests.sandbox.stage import save_as_an_editor


@pytest.fixture
async def spare(rig):
    """Gives the spare kernel, once it is ready."""
    rig.configure(spare_kernel=True, env_files=["cell.env"])
    (rig.workspace / "cell.env").write_text("COLOUR=red")
    (rig.workspace / ".envrc").touch()
    spare = (await rig.host()).context.spare

    async def ready():
        await spare.ready()
        return spare._next.ready.result()

    return ready


async def test_each_new_session_gets_one_that_has_run_nothing(rig, server, spare):
    host = await rig.host()
    for _ in range(2):
        waiting, session = await spare(), await host.session()
        rig.configure(max_tool_calls=1)  # No launch setting.
        result = await session.execute(
            "import os\nfrom hermes_tools import call\ncall('s/f')\n"
            "print('x' in globals(), os.listdir(os.environ['TMPDIR']))\n"
            "x = open(os.environ['TMPDIR'] + '/mine', 'w')"
        )
        assert session._supervisor.kernel is waiting
        assert (result.output, result.kernel.reused) == ("False []\n", False)
    last = await spare()
    await rig.close()
    assert not last.is_alive


CHANGES = {
    "a setting": lambda rig: rig.configure(sandbox={"network": True}),
    "an env file": lambda rig: (rig.workspace / "cell.env").write_text("COLOUR=blue"),
    "a new repository": lambda rig: subprocess.run(["git", "init", "-q", rig.workspace / "new"]),
    "a protected file, saved by a rename": lambda rig: save_as_an_editor(
        rig.workspace / ".envrc", ""
    ),
    "a new .env": lambda rig: (rig.workspace / ".env").touch(),
    "switched off": lambda rig: rig.configure(spare_kernel=False),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_it_is_discarded_if_a_launch_would_now_differ(rig, spare, change):
    waiting = await spare()
    CHANGES[change](rig)
    assert (await rig.run("1")).status == "success"
    assert (await rig.session())._supervisor.kernel is not waiting
    await waiting.exited


@pytest.mark.parametrize("colour", ["red", "blue"])
async def test_one_that_is_still_starting_is_held_to_the_same(rig, spare, colour):
    starting = (await rig.host()).context.spare._next
    assert await starting.spawned
    (rig.workspace / "cell.env").write_text(f"COLOUR={colour}")
    assert await rig.value("__import__('os').environ['COLOUR']") == colour
    assert ((await rig.session())._supervisor.kernel is starting.spawned.result()) == (
        colour == "red"
    )


async def test_one_that_has_died_is_passed_over(rig, spare):
    await (await spare()).stop(grace=0)
    result = await rig.run("1")
    assert (result.status, result.kernel.state_reset) == ("success", False)


async def test_old_results_are_let_go(rig):
    await rig.run("import weakref\nclass Big: pass\nbig = Big()\nheld = weakref.ref(big)")
    await rig.run("globals().pop('big')")
    for number in range(101):
        await rig.run(str(number))
    assert await rig.value("held() is None, _102, len(globals()) < 260") == (True, 99, True)
