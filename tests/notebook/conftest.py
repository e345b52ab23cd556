import pytest
from jupyter_client import AsyncKernelManager

from tests.notebook.frontend import PATIENCE, Frontend, install


@pytest.fixture(autouse=True)
def prefix(tmp_path, monkeypatch):
    """Where kernelspecs are installed. Jupyter's other folders are temporary too."""
    for name in ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setenv("JUPYTER_PLATFORM_DIRS", "1")
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "prefix/share/jupyter"))
    return tmp_path / "prefix"


@pytest.fixture
async def open_notebook(rig, prefix):
    """Starts the kernelspec on the rig's config, as Jupyter does."""
    opened = []

    async def open_notebook(*options, after_install=None, **settings):
        install(prefix, "--config", rig.path, *options)
        if after_install:
            after_install()
        manager = AsyncKernelManager(kernel_name="hermes", shutdown_wait_time=PATIENCE, **settings)
        await manager.start_kernel(cwd=rig.workspace)
        frontend = Frontend(manager.client())
        frontend.manager = manager
        opened.append(frontend)
        return await frontend.connect()

    yield open_notebook
    for frontend in opened:
        await frontend.close()
        if frontend.manager.has_kernel:
            await frontend.manager.shutdown_kernel()
