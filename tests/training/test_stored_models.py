"""What users have stored must open in every later release. Nothing here may be changed, only added to."""

import json

import numpy as np
import pytest
import torch

from nnunet_ext.trainers import TRAINERS
from nnunet_ext.training.muon import Muon
from nnunet_ext.training.settings import Settings
from tests.training import pins
from tests.training.tools import build_network, make_trainer

PINS = json.loads(pins.FILE.read_text())
# A plans file holds only the settings that were chosen, so a model relies on the defaults too.
DEFAULTS_AND_CHOICES = {
    "epochs": (None, 3),
    "iterations": (None, 7),
    "minutes": (None, 2.5),
    "patch_size": (None, [32, 48, 64]),
    "batch_size": (None, 4),
    "learning_rate": (None, 0.003),
    "seed": (None, 5),
    "precision": ("auto", "bf16", "fp16", "fp32"),
    "mirroring": (True, False),
    "recipe": ("default", "paper", "nnunet"),
    "widths": (None, [16, 32, 64, 128, 256], [4, 8, 8, 16, 16]),
    "swin_width": (48, 12),
    "checkpointing": (False, True),
    "modality_dropout": (0, 0.2),
}


def test_every_trainer_is_pinned():
    assert PINS.keys() == TRAINERS.keys(), "Pin a new trainer with: python -m tests.training.pins"


@pytest.mark.parametrize("trainer", PINS)
def test_stored_weights_load_and_predict_as_they_did(trainer):
    found, pinned = pins.measure(trainer), dict(PINS[trainer])
    logits = pinned.pop("logits")
    assert found.pop("logits") == pytest.approx(logits, abs=1e-3 * np.std(logits))
    assert found == pinned


@pytest.mark.parametrize(("name", "values"), DEFAULTS_AND_CHOICES.items())
def test_stored_settings_mean_what_they_did(name, values):
    assert Settings.from_plans({}).model_dump(mode="json")[name] == values[0]
    for value in values:
        assert Settings.from_plans({"nnunet_ext": {name: value}}).model_dump(mode="json")[name] == value


@pytest.mark.parametrize(
    ("trainer", "widths"),
    [("TacaRNetTrainer", [16, 32, 64, 128, 256]), ("TacaRNetPlusTrainer", [8, 16, 32, 64, 128])],
)
def test_the_default_widths_stay(trainer, widths):
    stages = build_network(trainer, widths=None).encoder.stages
    assert [stage[0].conv.out_channels for stage in stages] == widths


def test_muon_goes_on_from_the_state_that_the_first_release_stored():
    matrix, bias = torch.zeros(8, 2, requires_grad=True), torch.zeros(8, requires_grad=True)
    optimiser = Muon([matrix, bias], lr=1, weight_decay=0)
    adam = {"mean": torch.ones(8), "square": torch.ones(8), "step": torch.tensor(5.0)}
    group = {"lr": 0.01, "weight_decay": 0.1, "fused": True, "params": [0, 1]}
    optimiser.load_state_dict(
        {"state": {0: {"momentum": torch.ones(8, 2)}, 1: adam}, "param_groups": [group]}
    )
    matrix.grad, bias.grad = torch.zeros(8, 2), torch.zeros(8)
    optimiser.step()
    found = {key: value.mean().item() for state in optimiser.state.values() for key, value in state.items()}
    assert found == pytest.approx({"momentum": 0.9, "mean": 0.9, "square": 0.999, "step": 6})


def test_a_checkpoint_in_the_first_release_s_layout_is_continued():
    first = make_trainer("TacaRNetTrainer", epochs=2, iterations=1)
    first.initialize()
    path = first.fold_folder / "checkpoint_latest.pth"
    stored = {
        "network_weights": first.network.state_dict(),
        "optimizer_state": first.optimizer.state_dict(),
        "grad_scaler_state": None,
        "logging": {key: [0.5] for key in first.logger.get_checkpoint()},
        "_best_ema": 0.5,
        "current_epoch": 1,
        "init_args": first.my_init_kwargs,
        "trainer_name": "TacaRNetTrainer",
        "inference_allowed_mirroring_axes": (0, 1, 2),
        "nnunet_ext": {"version": "0.1.0", "progress": {"steps": 1, "seconds": 70.0}},
    }
    torch.save(stored, path)
    second = make_trainer("TacaRNetTrainer", resume=True, epochs=2, iterations=1)
    second.run_training()
    assert (second.progress.steps, second.progress.seconds) == (2, 70)
    assert torch.load(path.with_name("checkpoint_final.pth"), weights_only=False).keys() >= stored.keys()
