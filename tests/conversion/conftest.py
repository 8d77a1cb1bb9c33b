import pytest


@pytest.fixture(autouse=True)
def raw(tmp_path, monkeypatch):
    """Empty nnU-Net folders for each test; the value is nnUNet_raw."""
    for store in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"):
        monkeypatch.setenv(store, str(tmp_path / store))
    return tmp_path / "nnUNet_raw"


@pytest.fixture
def root(tmp_path):
    """Where a test puts its download."""
    return tmp_path / "download"
