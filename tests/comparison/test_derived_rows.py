"""Ensembles, the tiny-ET rule, the cache and the held-out test."""

import subprocess

import numpy as np
import pytest
import torch
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

from dataset_conversion.errors import InputError
from nnunet_ext.comparison import scoring
from nnunet_ext.evaluation.postprocessing import fit_threshold
from tests.comparison.study import ARCHITECTURE, shifted, tumour, write_image


def dice(findings, model, region="WT"):
    return (
        findings.scores.query("model == @model and region == @region").set_index("case")["dice"].sort_index()
    )


def test_an_ensemble_follows_the_surer_model_on_lps_input(make_study, findings_of):
    study = make_study(2)
    study.train("nnUNetTrainer", shifted(3), npz=0.6)
    run = study.train("Sure", shifted(0), npz=0.9)
    study.train("Unsaved", shifted(0))
    saved = np.load(run / "fold_0/validation/case00.npz")["probabilities"][0] > 0.5
    assert np.array_equal(saved[:, ::-1, ::-1], tumour(0) > 0) and not np.array_equal(saved, tumour(0) > 0)
    findings = findings_of()
    assert set(findings.scores.query("kind == 'ensemble'")["model"]) == {"nnUNetTrainer + Sure"}
    assert list(dice(findings, "nnUNetTrainer + Sure")) == [1, 1]

    study.train("Sure", shifted(1))  # validated again, without --npz
    with pytest.raises(InputError, match=r"case00\.npz does not give the mask beside it"):
        findings_of()


def test_the_et_rule_is_fitted_on_the_other_folds_only(make_study, findings_of):
    def truth(index):
        """Fold 0 has no ET; fold 1 has a real one of 100 voxels."""
        return tumour(index) if index % 2 else np.where(tumour(index) == 3, 1, tumour(index))

    def predict(case, truth):
        prediction = truth.copy()
        prediction[5:10, 3:8, 3:5] = 3  # 50 voxels, false in fold 0
        return prediction

    make_study(4, truth=truth).train("nnUNetTrainer", predict)
    findings = findings_of()
    ruled = findings.scores.query("kind == 'ET rule'")
    # Fold 0 would gain from a threshold, but only fold 1 gets the one that fold 0 asks for.
    assert ruled.groupby("fold")["et_threshold_mm3"].max().to_dict() == {"0": 0, "1": 100}
    assert list(dice(findings, "nnUNetTrainer + ET rule", "ET")) == [0, 1, 0, 1]


@pytest.mark.parametrize("protocol", ["brats2021", "brats2023"])
def test_the_et_rule_mends_a_false_speck_and_leaves_the_core(make_study, findings_of, protocol):
    def predict(case, truth):
        prediction = truth.copy()
        prediction[6, 4, 4] = 3
        return prediction

    make_study(2, truth=lambda index: np.where(tumour(index) == 3, 1, tumour(index))).train("A", predict)
    findings = findings_of(protocol=protocol)
    assert list(dice(findings, "A", "ET")) == [0, 0]
    assert list(findings.scores.query("kind == 'ET rule'")[findings.tested[0]]) == [1] * 2 * 3


def test_the_threshold_is_the_smallest_best_one():
    assert fit_threshold([5, 150, 400], dice_kept=[0, 0, 0.8], dice_relabelled=[1, 1, 0]) == 200
    assert fit_threshold([5], dice_kept=[0.5], dice_relabelled=[0]) == 0


def test_a_second_call_scores_only_what_changed(make_study, findings_of, monkeypatch, tmp_path):
    study = make_study(4)
    run = study.train("nnUNetTrainer", shifted(1))
    read, real = [], scoring.read_pair
    monkeypatch.setattr(scoring, "read_pair", lambda *given: read.append(given[2].name) or real(*given))

    def rescored(**options):
        read.clear()
        return findings_of(**options), sorted(read)

    first, names = rescored()
    assert len(names) == 4
    second, names = rescored(out_dir=tmp_path / "elsewhere")
    assert names == [] and second.scores.equals(first.scores)
    write_image(tumour(1), run / "fold_1/validation/case01.nii.gz")
    write_image(np.roll(tumour(2), 1, axis=2), study.raw / "labelsTr/case02.nii.gz")
    third, names = rescored()
    assert names == ["case01.nii.gz", "case02.nii.gz"]
    assert list(dice(third, "nnUNetTrainer") == 1) == [False, True, True, False]
    assert len(rescored(protocol="brats2023")[1]) == 4
    (run.parent / "comparison_cache/cache.json").write_text("{cut off")
    assert len(rescored()[1]) == 4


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
