"""Ensembles and the tiny-ET rule."""

import numpy as np
import pytest

from dataset_conversion.errors import InputError
from nnunet_ext.evaluation.postprocessing import fit_threshold
from tests.comparison.study import dice, shifted, tumour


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
