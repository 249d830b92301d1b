import tempfile
from pathlib import Path

import pytest


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request):
    return request.param


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "work space").mkdir()
    return tmp_path / "work space"


@pytest.fixture
def outside():
    """A folder that commands can see: under bubblewrap, /tmp is their own."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)
