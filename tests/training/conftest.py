import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from nnunet_ext.training.plots import OccasionalPlots
from tests.training.tools import write_cases


@pytest.fixture(scope="session")
def preprocessed(tmp_path_factory):
    root = tmp_path_factory.mktemp("preprocessed")
    write_cases(root)
    return root


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    """A test repeats, and yet two of its trainers without a seed differ, as they do for a user."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    chance = SimpleNamespace(randbits=random.Random(0).getrandbits)
    monkeypatch.setattr("nnunet_ext.trainers.fast.secrets", chance)


@pytest.fixture(autouse=True)
def environment(preprocessed, tmp_path, monkeypatch):
    monkeypatch.setenv("nnUNet_preprocessed", str(preprocessed))
    monkeypatch.setenv("nnUNet_results", str(tmp_path / "results"))
    monkeypatch.setenv("nnUNet_n_proc_DA", "0")
    monkeypatch.setenv("nnUNet_compile", "f")
    monkeypatch.setattr(OccasionalPlots, "plot_now", lambda self, folder: None)  # a second each
