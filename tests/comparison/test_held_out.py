"""`compare --test`."""

import subprocess

import pytest
import torch
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

from dataset_conversion.errors import InputError
from tests.comparison.study import ARCHITECTURE, dice, shifted, tumour, write_image


def save_checkpoint(run, fold, offset):
    """A network that calls tumour what exceeds 1.5 + offset in the image, which is the label plus 1."""
    network = get_network_from_plans(*ARCHITECTURE.values(), 1, 3, deep_supervision=False)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.zero_()
        network.encoder.stages[0][0].convs[0].conv.weight[0, 0, 1, 1, 1] = 1
        network.decoder.stages[0].convs[0].conv.weight[0, 4, 1, 1, 1] = 1
        network.decoder.seg_layers[0].weight[0, 0] = 1
        network.decoder.seg_layers[0].bias[:] = -1.5 - offset
    checkpoint = {
        "network_weights": network.state_dict(),
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": "3d_fullres"},
    }
    torch.save(checkpoint, run / f"fold_{fold}/checkpoint_final.pth")


def test_held_out_cases_are_predicted_once_by_the_fold_ensemble(make_study, findings_of, monkeypatch):
    study = make_study(6, held_out=2, table={"patient": list("abcdea")})
    write_image(tumour(0), study.raw / "imagesTs/unlabelled_0000.nii.gz")
    run = study.train("nnUNetTrainer", shifted(3))
    with pytest.raises(InputError, match=r"--test needs .*checkpoint_final"):
        findings_of(test=True)
    for fold, offset in enumerate([-2, 2]):  # each is wrong, and their mean is right
        save_checkpoint(run, fold, offset)
    findings = findings_of(test=True, device="cpu")
    assert dice(findings, "nnUNetTrainer").to_dict() == {"case04": 1, "case05": 1}
    assert set(findings.scores.loc[findings.scores["leaked"], "case"]) == {"case05"}
    assert not list(run.parent.rglob("unlabelled*"))

    def fail(command, stdout, **_):
        stdout.write(b"RuntimeError: out of memory")
        stdout.flush()
        return subprocess.CompletedProcess(command, 1)

    monkeypatch.setattr(subprocess, "run", fail)
    assert findings_of(test=True).scores.equals(findings.scores)
    save_checkpoint(run, 0, 0)
    with pytest.raises(InputError, match="out of memory"):
        findings_of(test=True)


def test_test_needs_held_out_cases(make_study, findings_of):
    make_study(2).train("nnUNetTrainer", shifted(0))
    with pytest.raises(InputError, match="no held-out cases"):
        findings_of(test=True)
