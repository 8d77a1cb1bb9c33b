import os

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # threads that spin while they wait would starve the other worker
    os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")
