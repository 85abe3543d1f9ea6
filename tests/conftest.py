import os
from pathlib import Path

import pytest

from jaxcomp.sweep import devices

# Tests share kernels and compiled programs with each other, and leave the user's cache alone.
os.environ.setdefault("JAXCOMP_CACHE", str(Path(__file__).resolve().parents[1] / "build" / "test-cache"))
devices.configure()


@pytest.fixture(scope="session")
def shared_data():
    """The folder of data that we may read but not redistribute."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the human and machine-tasks data are not beside this checkout")
    return folder
