"""A frontend's sockets connect in any order."""

import asyncio
import gc

import pytest
from jupyter_client import AsyncKernelClient

from hermes_host.notebook import sockets
from hermes_host.tasks import Tasks


@pytest.mark.parametrize("subscribes", [True, False])
async def test_the_shell_is_read_once_output_can_arrive(tmp_path_factory, monkeypatch, subscribes):
    monkeypatch.setattr(sockets, "_SUBSCRIBE_SECONDS", 600 if subscribes else 0)
    connection = {"transport": "ipc", "ip": str(tmp_path_factory.mktemp("j") / "p"), "key": "k"}
    connection |= {f"{name}_port": port for port, name in enumerate(sockets.CHANNELS, 1)}
    ours, client, heard = sockets.JupyterSockets(connection), AsyncKernelClient(), asyncio.Queue()
    client.load_connection_info(connection)
    ours.listen(lambda channel, address, message: heard.put_nowait(channel))
    try:
        client.kernel_info()
        if subscribes:
            for _ in range(20):
                client.shutdown()
                assert await heard.get() == "control"
            assert (await client.get_iopub_msg())["msg_type"] == "iopub_welcome"
        assert await heard.get() == "shell"
    finally:
        client.context.destroy(linger=0)
        await ours.close()


async def test_a_task_that_fails_as_it_is_cancelled_is_logged(caplog):
    async def fails_to_clean_up():
        try:
            await asyncio.Event().wait()
        finally:
            raise LookupError

    tasks = Tasks()
    tasks.start(fails_to_clean_up())
    await asyncio.sleep(0)
    await tasks.cancel()
    await asyncio.sleep(0)
    gc.collect()
    assert LookupError in [record.exc_info[0] for record in caplog.records if record.exc_info]
