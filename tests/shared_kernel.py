"""One host and one kernel for all the tests that are marked `shared_kernel`.

Starting a kernel takes far longer than most tests do. A marked test's `rig` has a default config,
no servers or functions, no variables, an empty workspace and an empty history, as any other has.
But its kernel has run other tests' cells, so modules are imported already and cells are not
numbered from 1. Its session also keeps the approvals and the result shapes of earlier tests.
"""

from hermes_host import HostError
from tests.support import Rig

# A running kernel would ignore these settings, or would not outlast them.
NEEDS_A_NEW_KERNEL = {
    *("sandbox", "read_only", "workspace", "state_dir", "launcher", "python", "dependencies"),
    *("env", "env_files", "env_passthrough"),
    *("spare_kernel", "checkpoint", "kernel_idle_timeout", "max_session_kernels"),
}

# Deletes the variables, and describes what else a test could have changed in the process.
CLEAR = """
get_ipython().reset(new_session=False)
import logging, os, signal, sys, threading
files = [str(vars(module).get("__file__")) for module in sys.modules.copy().values() if module]
print(
    vars(sys).setdefault("identity_of_this_kernel", os.urandom(8)),
    [file for file in files if file.startswith(os.getcwd())],
    [thread for thread in threading.enumerate() if not thread.daemon],
    os.getcwd(), os.environ, sys.path, logging.root.handlers, signal.getsignal(signal.SIGINT),
)
del logging, os, signal, sys, threading, files
"""


def empty(folder, paths_to_keep):
    for path in folder.iterdir():
        is_folder = path.is_dir() and not path.is_symlink()
        if is_folder:
            empty(path, paths_to_keep)
        if path not in paths_to_keep:
            path.rmdir() if is_folder else path.unlink()


class SharedRig(Rig):
    def __init__(self, folder):
        super().__init__(folder)
        self._first_settings = dict(self.settings)
        self._first_state = None
        self._made_by_the_host = set()

    def configure(self, **settings):
        unfit = sorted(settings.keys() & NEEDS_A_NEW_KERNEL)
        assert not unfit, f"A test that sets {unfit} cannot be marked shared_kernel."
        super().configure(**settings)

    async def begin_test(self, folder):
        """The kernel starts here, so that no test's settings or patches are built into it."""
        self.folder = folder
        if self._first_state is None:
            first = await self.run(CLEAR)
            assert first.status == "success", first.error
            self._first_state = first.output
            self._made_by_the_host = set(self.workspace.rglob("*"))

    async def end_test(self):
        """Undo what the test did. Returns whether the kernel is fit for another."""
        self.servers, self.settings = {}, dict(self._first_settings)
        self.save()
        self.close_servers()
        empty(self.workspace, self._made_by_the_host)
        try:
            host = await self.host()
            for function in await host.tools():
                host.remove_tool(function.tool)
            is_idle = (await self.session()).state == "idle"
            return is_idle and (await self.run(CLEAR)).output == self._first_state
        except HostError:  # The test has closed the host or the session.
            return False


class SharedKernel:
    """Lends one rig to test after test, and replaces it when a test has left it changed."""

    def __init__(self, new_folder):
        self._new_folder = new_folder
        self._rig = None

    async def lend(self, folder):
        self._rig = self._rig or SharedRig(self._new_folder())
        await self._rig.begin_test(folder)
        return self._rig

    async def take_back(self, *, keep):
        is_fit = False
        try:
            is_fit = keep and await self._rig.end_test()
        finally:
            if not is_fit:
                await self.close()

    async def close(self):
        rig, self._rig = self._rig, None
        if rig is not None:
            await rig.close()
