import pytest

from nnunet_ext.inference.segmenter import Segmenter
from tests.inference.models import write_model


@pytest.fixture(autouse=True)
def no_environment(monkeypatch):
    for name in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results", "nnUNet_compile"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def segmenter(model):
    return Segmenter(model, device="cpu")
