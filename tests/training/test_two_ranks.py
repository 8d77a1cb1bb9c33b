"""nnU-Net allows DDP on CUDA only, so two CPU processes can show the step but not the whole trainer."""

from types import SimpleNamespace

import pytest
import torch
from torch import distributed, multiprocessing
from torch.nn.parallel import DistributedDataParallel

from nnunet_ext.networks.taca_rnet import TacaRNet
from nnunet_ext.training.loop import TrainingLoop
from nnunet_ext.training.losses import DiceLoss
from nnunet_ext.training.step import accumulate, split_batch
from tests.networks.tools import remove_kinks


def gradient(monkeypatch, rank=None):
    """Of a batch of four: whole, or this rank's half in two passes."""
    torch.manual_seed(0)
    network = TacaRNet(1, 2, widths=[8] * 5)
    remove_kinks(network, monkeypatch)
    network.precision, network.deep_supervision = "fp32", True
    batch = {"data": torch.randn(4, 1, 32, 32, 32), "target": [torch.rand(4, 2, 32, 32, 32) > 0.5]}
    loss = DiceLoss(regions=True, cross_entropy=True, weights=(1, 0.5, 0.4, 0.3))
    if rank is None:
        accumulate(network, loss, [batch])
    else:
        accumulate(DistributedDataParallel(network), loss, split_batch(split_batch(batch, 2)[rank], 2))
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])


def save_gradient(rank, folder):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.save(gradient(pytest.MonkeyPatch(), rank), folder / f"{rank}.pt")
    assert TrainingLoop(SimpleNamespace(is_ddp=True))._largest(rank + 0.5, -rank) == [1.5, 0]
    distributed.destroy_process_group()


def test_two_ranks_that_accumulate_get_the_whole_batch_s_gradient(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    multiprocessing.spawn(save_gradient, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert torch.equal(first, second)
    assert (first - gradient(monkeypatch)).norm() < 1e-4 * first.norm()
