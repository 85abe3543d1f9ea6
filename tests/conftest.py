from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """The folder of data that we may read but not redistribute."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the human and machine-tasks data are not beside this checkout")
    return folder
