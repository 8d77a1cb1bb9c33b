import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from dataset_conversion.errors import InputError
from dataset_conversion.labels import SCHEMES, dataset_labels
from nnunet_ext.cli.app import app
from nnunet_ext.evaluation.folders import evaluate_folders
from nnunet_ext.evaluation.protocols import protocol_named
from tests.evaluation.samples import save, tumour

LABELS = ("--labels", "brats2023")


@pytest.fixture
def evaluate(tmp_path):
    def call(*options, truth="truth"):
        output = tmp_path / "new" / "scores.csv"
        arguments = ["evaluate", str(tmp_path / truth), str(tmp_path / "pred"), "-o", str(output), *options]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return pd.read_csv(output).set_index(["case", "region"]), result.output

    return call


@pytest.fixture
def pair(tmp_path):
    def write(case, truth, prediction, **geometry):
        save(tmp_path / "truth" / f"{case}.nii.gz", truth, **geometry)
        save(tmp_path / "pred" / f"{case}.nii.gz", prediction, **geometry)

    return write


def test_scores_and_summary(pair, evaluate):
    pair("shifted", tumour(), tumour(shift=1), spacing=(1, 1, 2.5))
    pair("no_et", tumour((1, 2, 1)), tumour((1, 2, 1)))
    scores, output = evaluate(*LABELS)
    assert len(scores) == 6
    assert list(scores.loc[("shifted", "WT"), ["dice", "hd95", "hd", "truth_ml"]]) == [0.9, 2.5, 2.5, 2.5]
    words = " ".join(output.replace("│", " ").split())
    assert "mean dice 0.9500" in words
    assert "empty in both 0 0 1" in words
    assert "Protocol brats2021" in words


def test_protocol_track_and_tolerance(pair, evaluate):
    pair("a", tumour(), tumour(shift=2))
    scores, output = evaluate(*LABELS, "--protocol", "brats2023", "--track", "met", "--tolerance", "2")
    row = scores.loc[("a", "WT")]
    assert list(row[["lesion_dice", "lesion_hd95", "surface_dice", "track"]]) == [0.8, 2, 1, "MET"]
    assert "374 mm" in output


def test_the_track_follows_from_the_case_names(pair, evaluate):
    pair("BraTS-MET-00001-000", tumour(), tumour())
    for options, track in (((), "MET"), (("--track", "GLI"), "GLI")):
        assert set(evaluate(*LABELS, "--protocol", "brats2023", *options)[0]["track"]) == {track}


def test_all_bad_cases_are_named_at_once(pair, evaluate):
    for case in ("first", "second"):
        pair(case, tumour(), tumour((1, 2, 4)))
    with pytest.raises(InputError, match=r"(?s)Case first: .*Case second: "):
        evaluate(*LABELS)


def test_a_folds_validation_is_not_scored_in_the_scheme_of_the_download(tmp_path):
    """Both hold 1, 2 and 3, and the Decathlon's 1 is our 2."""
    predictions = tmp_path / "model" / "fold_0" / "validation"
    save(tmp_path / "truth" / "a.nii.gz", tumour((2, 1, 3)))
    save(predictions / "a.nii.gz", tumour())
    (tmp_path / "model" / "dataset.json").write_text(json.dumps(dataset_labels(SCHEMES["brats2023"])))
    with pytest.raises(InputError, match="nnunet-ext restore"):
        evaluate_folders(tmp_path / "truth", predictions, protocol_named("brats2021"), "msd")


def test_files_as_users_keep_them(tmp_path, evaluate):
    save(tmp_path / "truth" / "Case.1_seg.nii", tumour() * np.float32(0.9999999))
    save(tmp_path / "pred" / "case.1.nii.gz", tumour().astype(np.int16), origin=(1e-5, 0, 0))
    save(tmp_path / "pred" / "extra.nii.gz", tumour())
    for junk in ("truth/._Case.1_seg.nii", "pred/case.1.npz", "pred/summary.json", "pred/dataset.json"):
        (tmp_path / junk).write_text("junk")
    scores, output = evaluate(*LABELS)
    assert list(scores.loc["Case.1", "dice"]) == [1, 1, 1]
    assert "lack of a true mask: extra" in output


def test_a_case_name_stays_text_in_a_spreadsheet(pair, evaluate):
    pair("=1+1", tumour(), tumour())
    assert evaluate(*LABELS)[0].index[0] == ("'=1+1", "WT")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "no prediction for 1 of the 2 cases .*: bad"),
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), "Case bad: .* damaged"),
        (lambda path: save(path.with_suffix(""), tumour()), "Case bad has two masks"),
        (lambda path: save(path, tumour()[1:]), "Case bad: .* another grid"),
        (lambda path: save(path, tumour(), spacing=(1, 1, 1.1)), "Case bad: .* another grid"),
        (lambda path: save(path, tumour(), origin=(0, 1, 0)), "Case bad: .* another grid"),
        (
            lambda path: save(path, tumour(), direction=(-1, 0, 0, 0, 1, 0, 0, 0, 1)),
            "Case bad: .* another grid",
        ),
        (lambda path: save(path, tumour((1, 2, 4))), "Case bad: .* holds the label 4,"),
        (lambda path: save(path, tumour().astype(np.int16) * 257), "Case bad: .* holds the label 257,"),
        (lambda path: save(path, tumour() * np.float32(0.3)), "Case bad: .* no labels"),
    ],
)
def test_a_bad_case_is_named_and_nothing_is_written(tmp_path, pair, evaluate, spoil, message):
    pair("a", tumour(), tumour())
    pair("bad", tumour(), tumour())
    spoil(tmp_path / "pred" / "bad.nii.gz")
    with pytest.raises(InputError, match=message):
        evaluate(*LABELS)
    assert not list(tmp_path.rglob("*.csv*"))


@pytest.mark.parametrize(
    ("case", "values", "choices"),
    [
        ("a", (1, 2, 3), "brats2023.*msd"),
        ("BraTS2021_00000", (2, 1, 3), "brats2023.*msd"),
        ("BraTS-PED-00001-000", (2, 4, 1), "brats2021.*brats2024-ped"),
        ("a", (1, 2, 9), "no known scheme"),
    ],
)
def test_the_scheme_is_not_guessed(pair, evaluate, case, values, choices):
    pair(case, tumour(values), tumour(values))
    with pytest.raises(InputError, match=f"(?s){choices}"):
        evaluate()


def test_the_scheme_follows_from_values_and_names(pair, evaluate):
    pair("Brats18_2013_1_1", tumour((1, 2, 1)), tumour((1, 2, 4)))
    pair("Brats18_2013_2_1", tumour((1, 2, 4)), tumour((1, 2, 4)))
    assert list(evaluate()[0].xs("ET", level="region")["empty"]) == ["truth", "none"]


def test_binary_masks_have_only_a_whole_tumour(pair, evaluate):
    pair("a", tumour((1, 1, 1)), tumour((1, 1, 1)))
    assert list(evaluate()[0].index) == [("a", "WT")]


def test_a_dataset_json_gives_the_scheme_and_guards_it(tmp_path, pair, evaluate):
    pair("a", tumour(), tumour())
    save(tmp_path / "labelsTs" / "a.nii.gz", tumour())
    for folder in (tmp_path, tmp_path / "pred"):
        (folder / "dataset.json").write_text(json.dumps(dataset_labels(SCHEMES["brats2023"])))
    assert "Labels brats2023" in evaluate(truth="labelsTs")[1]
    with pytest.raises(InputError, match="nnunet-ext restore"):
        evaluate("--labels", "msd")


def test_a_mask_is_never_overwritten(tmp_path, pair, evaluate):
    pair("a", tumour(), tumour())
    mask = tmp_path / "truth" / "a.nii.gz"
    before = mask.read_bytes()
    with pytest.raises(InputError, match="not the name of a CSV"):
        evaluate(*LABELS, "-o", str(mask))
    assert mask.read_bytes() == before


def test_an_error_has_no_traceback_and_needs_no_torch(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from nnunet_ext.cli.app import main; main()"
    command = [sys.executable, "-c", code, "evaluate", "nowhere", ".", "-o", str(tmp_path / "scores.csv")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.split(".")[0]) == (1, "Error: nowhere is not a folder")
