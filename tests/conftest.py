from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

from harness.judges.metrics import scales

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_metrics():
    """A plugin's metric would otherwise join the tasks of every later test."""
    with patch.dict(scales):
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return folder
