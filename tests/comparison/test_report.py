"""The files of one full comparison, whose names are as awkward as a file name can be."""

import html
import io
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from matplotlib.image import imread
from typer.testing import CliRunner

from dataset_conversion.labels import SCHEMES
from dataset_conversion.tables import unguard
from nnunet_ext.cli.app import app
from nnunet_ext.reporting.markup import latex_text
from nnunet_ext.reporting.overlays import draw_overlays
from tests.comparison.study import NAME, Study, shifted, tumour

SCRIPT = "<img src=x onerror=document.title='ran'>"
CASES = [SCRIPT, "=1+1", *(f"é $x_{index}$ & 50% #" for index in range(10))]
SOURCE = r"=A|<b>\input{x}_"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    with pytest.MonkeyPatch.context() as monkeypatch:
        table = {"source": [SOURCE] * 6 + ["other"] * 6}
        study = Study.make(root, monkeypatch, CASES, table=table, synthetic=True)
        study.train(
            "nnUNetTrainer", lambda case, truth: shifted(5 if case == SCRIPT else 2)(case, truth), npz=0.6
        )
        study.train("Better$Trainer$", shifted(1), settings={"epochs": 3}, npz=0.9)
        result = CliRunner().invoke(app, ["compare", "7"], catch_exceptions=False)
    folder = root / "results" / NAME / "comparison"
    assert "Better$Trainer$: better than the baseline in WT, TC, ET and on average." in result.output
    assert result.output.startswith("Synthetic data")
    assert str(folder / "report.html") in result.output
    return folder


def test_per_case_csv_keeps_names_as_text(folder):
    scores = pd.read_csv(folder / "per_case.csv")
    assert set(scores["case"].map(unguard)) == set(CASES)
    assert not scores["case"].str.startswith("=").any() and not scores["source"].str.startswith("=").any()
    assert len(scores) == 5 * 12 * 3  # two models, each with the rule, and their ensemble


def test_summary_csv_has_statistics_and_costs(folder):
    summary = pd.read_csv(folder / "summary.csv").set_index(["metric", "region", "model"]).sort_index()
    stock, ours, both = (
        summary.loc["dice", "WT", name]
        for name in ("nnUNetTrainer", "Better$Trainer$", "nnUNetTrainer + Better$Trainer$")
    )
    lengths = pd.Series([9 + index % 7 for index in range(12)])
    expected = (lengths - 1) / lengths
    assert list(ours[["mean", "sd", "median"]]) == pytest.approx(
        list(expected.agg(["mean", "std", "median"]))
    )
    assert ours["low"] < ours["difference"] == pytest.approx(ours["mean"] - stock["mean"])
    assert (ours["p"], ours["p_holm"], ours["rank_place"]) == pytest.approx((2**-11, 4 * 2**-11, 1))

    voxels = 16 * 20 * 24
    weights_by_scale = {1: 27 * 1 * 4 + 27 * 8 * 4 + 4 * 3, 8: 27 * 4 * 8 + 8 * 8 * 4}
    flops = sum(2 * weights * voxels / scale for scale, weights in weights_by_scale.items())
    assert stock["gflops_per_patch"] == pytest.approx(flops / 1e9)
    assert stock["parameters"] == sum(weights_by_scale.values()) + 3  # and the head's biases
    assert list(stock[["steps", "training_seconds", "seconds_per_case"]]) == [30, 12, 2]
    assert ours["parameters"] == 1234 and pd.isna(ours["gflops_per_patch"])  # its trainer is not installed
    assert both["training_seconds"] == 32


def test_markdown_and_latex_keep_their_columns(folder):
    tables = re.findall(r"(?:^\|.*\n)+", (folder / "summary.md").read_text("utf-8"), re.MULTILINE)
    assert any(r"=A\|" in table for table in tables)
    for table in tables:
        assert len({len(re.findall(r"(?<!\\)\|", line)) for line in table.splitlines()}) == 1
    latex = (folder / "summary.tex").read_text("utf-8")
    tabulars = re.findall(r"(?s)\\begin\{tabular\}\{(\w+)\}(.*?)\\end\{tabular\}", latex)
    assert tabulars
    for columns, body in tabulars:
        rows = [line for line in body.splitlines() if line.endswith(r"\\") and "multicolumn" not in line]
        assert {len(re.split(r"(?<!\\)&", row)) for row in rows} == {len(columns)}
    assert r"=A\textbar{}\textless{}b\textgreater{}\textbackslash{}input\{x\}\_" in latex
    assert r"\input" not in latex and "(synthetic data)" in latex


def test_latex_text():
    assert latex_text("[a]_b\n50% -0.1 x-1") == r"{[}a]\_b 50\% $-$0.1 x-1"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_page_in_a_browser(folder, tmp_path):
    probe = """<script>onload = () => document.body.dataset.probe = [
        [...document.images].filter(image => image.naturalWidth > 0).length, document.images.length,
        document.documentElement.scrollWidth <= innerWidth,
        document.querySelector('#synthetic').getBoundingClientRect().top,
        document.querySelector('section').id,
    ].join(' ')</script>"""
    text = (folder / "report.html").read_text("utf-8")
    assert not re.search(r"""(src|href)=["'](?!data:|#)""", text)
    # Alone in its folder, and without the policy that would stop the probe, and a name that ran as script.
    page = tmp_path / "report.html"
    page.write_text(re.sub("<meta http-equiv.*>", probe, text), encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    flags += "--disable-component-update --disable-sync --window-size=600,900 --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    assert (
        'data-probe="13 13 true 0 verdict"' in dom
    )  # four plots; three cases with their truth and two models
    assert f"<title>{NAME}: model comparison</title>" in dom
    assert f'Worst: <span class="case">{html.escape(SCRIPT, quote=False)}</span>' in dom


def test_an_overlay_is_the_same_however_the_files_are_stored(tmp_path):
    regions, pictures = SCHEMES["brats2023"].regions, set()
    for orientation in ("LPS", "RAS", "SLA"):
        paths = [tmp_path / f"{orientation}_{name}.nii.gz" for name in ("scan", "mask")]
        for path, array in zip(paths, (tumour(0) + 1, tumour(0)), strict=True):
            image = sitk.GetImageFromArray(array)
            image.SetSpacing((1, 1.5, 3))
            sitk.WriteImage(sitk.DICOMOrient(image, orientation), path)
        pictures.update(draw_overlays(paths[0], paths[1:], regions))
    (picture,) = pictures
    painted = np.argwhere(np.ptp(imread(io.BytesIO(picture))[..., :3], axis=2) > 0.1)
    assert (painted.mean(axis=0) < 130).all()  # the tumour is in front on the right: top left of 320 pixels
