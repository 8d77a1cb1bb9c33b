import numpy as np
import pytest
import torch

from nnunet_ext.training.missing_sequences import drop_sequences
from tests.networks.tools import DEVICES
from tests.training.tools import make_trainer


@pytest.mark.parametrize("device", DEVICES)
def test_sequences_go_whole_and_independently_but_never_all(device):
    images = torch.ones(4000, 5, 1, 1, 2, device=device)
    kept = drop_sequences(images, 4, 0.5, np.random.default_rng(0)).flatten(2).cpu()
    assert images.all()
    assert torch.equal(kept[..., 0], kept[..., 1])
    assert kept[:, 4].all()  # a cascade's mask
    counts = kept[:, :4, 0].sum(1).long().bincount() / len(kept)
    assert counts[0] == 0
    assert counts.tolist() == pytest.approx([0, 5 / 16, 6 / 16, 4 / 16, 1 / 16], abs=0.02)


@pytest.mark.parametrize("name", ["TacaRNetTrainer", "BaselineUNetTrainer"])
@pytest.mark.parametrize("probability", [0, 0.5])
def test_only_training_steps_lack_sequences(name, probability):
    trainer = make_trainer(name, modality_dropout=probability, epochs=1, iterations=5, seed=0)
    trainer.initialize()
    lacking = {True: [], False: []}
    trainer.network.register_forward_pre_hook(
        lambda network, inputs: lacking[network.training].extend(~inputs[0].flatten(2).any(2))
    )
    trainer.run_training()
    patterns = {tuple(channels.tolist()) for channels in lacking[True]}
    assert patterns - {(False, False)} == ({(True, False), (False, True)} if probability else set())
    assert not torch.stack(lacking[False]).any()
