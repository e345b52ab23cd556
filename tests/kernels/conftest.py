import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def path():
    """A place for a Unix socket. pytest's own temporary folders have names too long for one."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "socket")
