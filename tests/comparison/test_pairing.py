"""Which runs are compared, on which cases, and what the reader is told about it."""

import shutil

import numpy as np
import pytest

from dataset_conversion.errors import InputError
from nnunet_ext.comparison.compare import compare
from nnunet_ext.comparison.logs import read_log
from tests.comparison.study import ARCHITECTURE, NAME, log_text, shifted, tumour, write_image, write_json


def said(findings):
    return "\n".join(findings.verdict)


def test_finds_stock_and_resenc_runs_but_never_fold_all(make_study, findings_of):
    study = make_study(4)
    study.train("nnUNetTrainer", shifted(1), folds=(0, 1, "all"))
    residual = ARCHITECTURE | {"network_class_name": "ResidualEncoderUNet"}
    study.train("nnUNetTrainer", shifted(0), plans="nnUNetResEncUNetMPlans", architecture=residual)
    study.train("AllTrainer", shifted(0), folds=("all",))
    findings = findings_of()
    assert findings.trained == ["nnUNetTrainer (nnUNetPlans)", "nnUNetTrainer (nnUNetResEncUNetMPlans)"]
    assert set(findings.scores["fold"]) == {"0", "1"}
    assert findings.statements[1].finding == "too few patients to tell"  # though it is perfect
    assert findings.summary["low"].isna().all() and findings.ranking["first"].isna().all()

    assert (
        findings_of(baseline="nnunettrainer__nnUNetResEncUNetMPlans__3d_fullres").baseline
        == findings.trained[1]
    )
    for name, message in (("nnUNetTrainer", "fits several"), ("AllTrainer", "No model named")):
        with pytest.raises(InputError, match=message):
            findings_of(baseline=name)


def test_without_a_finished_fold_it_says_what_to_do(make_study):
    make_study(2).train("nnUNetTrainer", shifted(0), folds=("all",))
    with pytest.raises(InputError, match=r"fold_all does not count.*nnunet-ext run 7"):
        compare(7)


def test_refuses_folds_with_other_cases(make_study, findings_of):
    study = make_study(4)
    study.train("BaselineUNetTrainer", shifted(1), settings={})
    study.folds[1].pop()
    study.train("Other", shifted(1), folds=(0,), settings={})
    with pytest.raises(InputError, match=r"fold 0 holds different training cases.*case03"):
        findings_of()
    study.folds.reverse()
    shutil.rmtree(study.train("Other", shifted(1), folds=()))
    study.train("Other", shifted(1))
    with pytest.raises(InputError, match=r"fold 0 holds different validation cases.*case00"):
        findings_of()
    assert findings_of(models=["BaselineUNetTrainer"]).trained == ["BaselineUNetTrainer"]


def test_missing_folds_are_named_and_all_rows_share_their_cases(make_study, findings_of):
    study = make_study(4)
    study.train("nnUNetTrainer", shifted(1))
    restarted = study.train("Retraining", shifted(1)) / "fold_1/training_log_2025_2_1_10_00_00.txt"
    restarted.write_text("2025-02-01 10:00:00: Epoch 0 \n")
    (study.train("Started", shifted(1), folds=(0,)) / "fold_0/validation/summary.json").unlink()
    findings = findings_of()
    assert findings.scores.groupby("model")["case"].agg(set).tolist() == [{"case00", "case02"}] * 2
    for text in ("Missing folds: fold 1 for Retraining", "Left out: Started", "2 of 4 cases"):
        assert text in said(findings)
    study.train("Late", shifted(1), folds=(1,))
    with pytest.raises(InputError, match="No fold is finished for every model"):
        findings_of()


def test_unequal_budgets_are_in_the_verdict_and_the_baseline_matches_the_budget(make_study, findings_of):
    study = make_study(2)
    study.train("nnUNetTrainer", shifted(1))
    study.train("Ours", shifted(1), plans="long", settings={"epochs": 9})
    assert "unequal budgets: 90 steps against 30 steps" in findings_of().statements[1].finding
    study.train("BaselineUNetTrainer", shifted(1), plans="long", settings={"epochs": 9})
    findings = findings_of()
    assert findings.baseline == "BaselineUNetTrainer"
    assert "unequal" not in findings.statements[findings.trained.index("Ours")].finding
    assert findings_of(models=["ours"]).trained == ["BaselineUNetTrainer", "Ours"]


def test_runs_that_differ_only_in_seed_are_pooled(make_study, findings_of):
    study = make_study()
    study.train("BaselineUNetTrainer", shifted(2), settings={})
    study.train("Ours", shifted(0), plans="seed1", settings={"seed": 1})
    findings = findings_of()
    assert "Each model had one seed, so the intervals leave out the variance of training" in said(findings)
    assert findings.statements[1].finding.startswith("better")

    study.train("Ours", shifted(3), plans="seed2", settings={"seed": 2})
    study.train("Ours", shifted(0), plans="fast", settings={"seed": 2, "learning_rate": 0.1})
    findings = findings_of()
    assert findings.trained == ["BaselineUNetTrainer", "Ours (fast)", "Ours (seed1/seed2)"]
    pooled = findings.headline.set_index(["model", "region"]).loc["Ours (seed1/seed2)", "WT"]
    assert pooled["seeds"] == 2 and pooled["patients"] == 12
    assert pooled["mean"] == pytest.approx(np.mean([1 - 1.5 / (9 + index % 7) for index in range(12)]))
    assert pooled["low"] < 0 and pooled["outcome"] == "inconclusive"  # one seed won and one lost


def test_a_patient_counts_once_and_a_leak_is_shown(make_study, findings_of):
    study = make_study(6, table={"patient": list("aabcbd"), "source": list("XXYYYY")})
    study.train("nnUNetTrainer", lambda case, truth: truth * (case in ("case00", "case01")))
    findings = findings_of()
    assert set(findings.scores.loc[findings.scores["leaked"], "case"]) == {"case00", "case01"}
    assert "Patient leak: for 2 of 6 cases (case00, case01)" in said(findings)
    assert list(findings.headline.iloc[0][["patients", "mean"]]) == [4, 0.25]
    means = findings.subgroups.groupby("subgroup")["mean"].mean()
    assert means.to_dict() == {"X": 1, "Y": 0, "Without leaked cases": 0}


def test_a_case_that_no_fold_trained_on_does_not_leak(make_study, findings_of):
    study = make_study(4, table={"patient": list("aabc")})
    study.train("nnUNetTrainer", shifted(1), folds=(0,))
    splits = [{"train": ["case03"], "val": ["case00", "case02"]}]
    write_json(splits, study.root / "preprocessed" / NAME / "splits_final.json")
    assert not findings_of().scores["leaked"].any()


def test_a_foreign_dataset_with_one_model_and_an_ignore_label(make_study, tmp_path):
    study = make_study(4, table=False, labels={"background": 0, "liver": 1, "lesion": 2, "ignore": 3})
    study.train("nnUNetTrainer", lambda case, truth: np.where(truth == 3, 2, truth))
    result = compare(NAME, tmp_path / "out")
    assert result.findings.regions == ["liver", "lesion", "Average"]
    assert (result.findings.scores["dice"] == 1).all()
    page = result.report.read_text("utf-8")
    assert "nothing to compare it with" in page and "no cases.csv" in page and "Synthetic" not in page


def test_a_dataset_with_one_region_has_no_average(make_study):
    study = make_study(6, truth=lambda index: np.minimum(tumour(index), 1), labels={"background": 0, "WT": 1})
    study.train("nnUNetTrainer", shifted(0))
    study.train("nnUNetTrainer_50epochs", shifted(2))
    result = compare(7)
    assert result.findings.regions == ["WT"]
    assert "worse than the baseline in WT" in result.report.read_text("utf-8")


def test_the_regions_of_nnunets_own_brats_converter_are_recognised(make_study, findings_of):
    labels = {"background": 0, "whole tumor": [1, 2, 3], "tumor core": [2, 3], "enhancing tumor": [3]}
    make_study(2, table=False, labels=labels, regions_class_order=[1, 2, 3]).train(
        "nnUNetTrainer", shifted(1)
    )
    findings = findings_of()
    assert findings.regions == ["WT", "TC", "ET", "Average"]
    assert "nnUNetTrainer + ET rule" in set(findings.summary["model"])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:60]),
        lambda path: write_image(np.zeros((4, 4, 4), np.uint8), path),
        lambda path: write_image(np.full((16, 20, 24), 4, np.uint8), path),
    ],
)
def test_a_bad_prediction_is_an_error_that_names_the_case(make_study, findings_of, spoil):
    run = make_study(2).train("nnUNetTrainer", shifted(1))
    findings_of()
    spoil(run / "fold_1/validation/case01.nii.gz")
    with pytest.raises(InputError, match="case01"):
        findings_of()


def test_logs_are_joined_in_order_of_time_and_repeated_epochs_count_once(tmp_path):
    (tmp_path / "training_log_2025_9_30_10_00_00.txt").write_text(log_text(range(5), "2025-09-30"))
    (tmp_path / "training_log_2025_10_1_10_00_00.txt").write_text(log_text([2, 3], "2025-10-01", seconds=7))
    log = read_log(tmp_path)
    assert [epoch.seconds for epoch in log.epochs.values()] == [4, 4, 7, 7]
    assert (log.epochs[3].loss, log.epochs[3].pseudo_dice) == pytest.approx((-0.4, 0.4))
    assert log.seconds_per_case == 2


@pytest.mark.parametrize("settings", [{"seed": 0}, None])
def test_the_same_seed_or_a_copy_is_no_second_seed(make_study, findings_of, settings):
    study = make_study(2)
    study.train("nnUNetTrainer", shifted(1))
    for plans in ("first", "second"):
        run = study.train("Ours", shifted(0), plans=plans, settings=settings)
    text = said(findings_of())
    assert "Each model had one seed" in text and f"Left out: {run.name} is a copy" in text
    if not settings:  # trained again, it has other logs
        for log in run.glob("fold_*/training_log_*.txt"):
            log.write_text(log_text(range(3), seconds=4.5))
        assert findings_of().headline["seeds"].max() == 2


def test_a_renamed_results_folder_is_named(make_study, findings_of):
    run = make_study(2).train("nnUNetTrainer", shifted(1))
    shutil.copytree(run, f"{run}_old")
    with pytest.raises(InputError, match="3d_fullres_old has been renamed"):
        findings_of()


def test_a_win_in_dice_does_not_hide_a_loss_in_hd95(make_study, findings_of):
    def with_a_far_island(case, truth):
        prediction = truth.copy()
        prediction[:4, 14:, 20:] = 2
        return prediction

    study = make_study()
    study.train("nnUNetTrainer", shifted(2))
    study.train("Ours", with_a_far_island)
    statement = findings_of().statements[1]
    assert statement.finding.startswith("better") and "By HD95 (mm) it is worse in WT" in statement.evidence


def test_training_time_means_the_same_for_our_trainers_and_stock_ones(make_study, findings_of):
    study = make_study(2)
    for trainer, settings in (("nnUNetTrainer", None), ("Ours", {})):  # ours records 20 s in steps alone
        for log in study.train(trainer, shifted(1), settings=settings).glob("fold_*/training_log_*.txt"):
            log.write_text(log_text(range(3), seconds=8))
    assert set(findings_of().costs["training_seconds"]) == {24}


def test_a_fold_that_was_validated_without_its_record_is_compared(make_study, findings_of):
    study = make_study(2)
    study.train("nnUNetTrainer", shifted(1))
    for record in study.train("Ours", shifted(1), settings={}).glob("fold_*/run.json"):
        write_json({"validated_checkpoint": "checkpoint_final.pth"}, record)
    assert findings_of().trained == ["nnUNetTrainer", "Ours"]
