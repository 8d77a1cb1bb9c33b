"""Two processes over gloo. nnU-Net puts every rank on CUDA, so these tests move its trainer back."""

import json
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from nnunetv2.run.run_training import maybe_load_checkpoint
from nnunetv2.training.nnUNetTrainer import nnUNetTrainer as stock
from torch import distributed, multiprocessing
from torch.nn.parallel import DistributedDataParallel

from nnunet_ext.networks.taca_rnet import TacaRNet
from nnunet_ext.training.checkpoints import FINAL
from nnunet_ext.training.loop import TrainingLoop
from nnunet_ext.training.losses import DiceLoss
from nnunet_ext.training.plots import OccasionalPlots
from nnunet_ext.training.step import accumulate, split_batch
from tests.networks.tools import remove_kinks
from tests.training.tools import before_step, make_trainer

TRAINERS = ("TacaRNetPlusTrainer", "FastUNetTrainer", "BaselineUNetTrainer")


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


def launch(name, *, resume):
    """A batch of three, so that the ranks' shares differ."""
    trainer = make_trainer(name, resume=resume, epochs=2, iterations=2, batch_size=3, seed=0)
    trainer.device, trainer.grad_scaler = torch.device("cpu"), None
    maybe_load_checkpoint(trainer, resume, False)
    return trainer


def stop_and_go_on(name, rank):
    """Only the second rank gets the signal."""
    first = launch(name, resume=False)
    if rank == 1:
        before_step(first, 2, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit) as stopped:
        first.run_training()
    distributed.barrier()
    second = launch(name, resume=True)
    resumed = second.progress.steps
    second.run_training()
    return {
        "steps": (first.progress.steps, resumed, second.progress.steps),
        "status": stopped.value.code,
        "before": first.bare_network().state_dict(),
        "after": second.bare_network().state_dict(),
        "fold": str(second.fold_folder),
    }


def as_rank(rank, folder, work):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.save(work(rank), folder / f"{rank}.pt")
    distributed.destroy_process_group()


@pytest.fixture
def on_two_ranks(tmp_path, monkeypatch):
    def run(work):
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
        multiprocessing.spawn(as_rank, (tmp_path, work), nprocs=2)
        return [torch.load(tmp_path / f"{rank}.pt") for rank in range(2)]

    return run


def own_gradient(rank):
    assert TrainingLoop(SimpleNamespace(is_ddp=True))._largest(rank + 0.5, -rank) == [1.5, 0]
    return gradient(pytest.MonkeyPatch(), rank)


def test_two_ranks_that_accumulate_get_the_whole_batch_s_gradient(on_two_ranks, monkeypatch):
    first, second = on_two_ranks(own_gradient)
    assert torch.equal(first, second)
    assert (first - gradient(monkeypatch)).norm() < 1e-4 * first.norm()


def whole_trainings(rank):
    stock.DDP = lambda network, device_ids: DistributedDataParallel(network)
    OccasionalPlots.plot_now = lambda self, folder: None
    return {name: stop_and_go_on(name, rank) for name in TRAINERS}


def test_two_ranks_stop_together_and_go_on_to_the_same_weights(on_two_ranks):
    ranks = on_two_ranks(whole_trainings)
    for name in TRAINERS:
        first, second = (rank[name] for rank in ranks)
        assert first["steps"] == second["steps"] == (3, 3, 4)
        assert first["status"] == second["status"] == 128 + signal.SIGTERM
        saved = torch.load(Path(first["fold"], FINAL), weights_only=False)["network_weights"]
        for weights in (second["after"], saved):
            torch.testing.assert_close(weights, first["after"], atol=0, rtol=0)
        assert not all(torch.equal(first["before"][key], saved[key]) for key in saved)
        assert json.loads(Path(first["fold"], "run.json").read_text())["steps"] == 4
