"""Whole predictions: beside nnU-Net's own predictor, and on CUDA beside the CPU's."""

import nibabel as nib
import numpy as np
import pytest
import torch
from nnunetv2.inference.export_prediction import export_prediction_from_logits
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor

from nnunet_ext.inference.segmenter import Segmenter
from tests.conversion.downloads import load, reoriented, save
from tests.inference.models import CHANNELS, DECATHLON, write_model


def write_scans(folder, codes="LPS"):
    """An off-centre ball of noise that takes several tiles."""
    ball = np.linalg.norm(np.moveaxis(np.indices((30, 28, 20)), 0, -1) - (13, 15, 9), axis=-1) < 11
    noise = np.random.default_rng(0).integers(100, 900, (4, *ball.shape), np.int16)
    return {
        name: save(folder / f"{name}.nii.gz", reoriented(voxels * ball, codes))
        for name, voxels in zip(CHANNELS, noise, strict=True)
    }


def stock_mask(model, files, path):
    predictor = nnUNetPredictor(device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(model), None)
    plans, configuration, dataset = (
        predictor.plans_manager,
        predictor.configuration_manager,
        predictor.dataset_json,
    )
    ordered = [str(files[name]) for name in dataset["channel_names"].values()]
    image, _, properties = DefaultPreprocessor(False).run_case(ordered, None, plans, configuration, dataset)
    logits = predictor.predict_logits_from_preprocessed_data(torch.from_numpy(image))
    export_prediction_from_logits(logits, properties, configuration, plans, dataset, str(path), False, 2)
    return load(f"{path}.nii.gz")


@pytest.mark.parametrize(
    ("codes", "options"),
    [
        ("LPS", {"trainer": "TacaRNetTrainer", "patch": (16, 32, 16)}),
        ("ASL", {"mirror": (0, 2), "folds": (0, 1), "residual": True}),
        ("PIR", {"transpose": (2, 0, 1), "spacing": (1.2, 0.9, 1.5), "reader": "NibabelIOWithReorient"}),
        ("ASL", {"labels": DECATHLON, "channels": ("FLAIR", "T1", "T1ce", "T2"), "reader": "SimpleITKIO"}),
        ("LPS", {"configuration": "2d", "mirror": (1,), "channels": ("T2", "T1")}),
    ],
)
def test_accurate_gives_nnunets_mask_on_the_inputs_grid(tmp_path, codes, options):
    model, files = write_model(tmp_path / "model", **options), write_scans(tmp_path / "p", codes)
    Segmenter(model, preset="accurate", device="cpu").segment(files, tmp_path / "out")
    ours, theirs = load(tmp_path / "out/p.nii.gz"), stock_mask(model, files, tmp_path / "stock")
    # nnU-Net sums in fp16, where the weights in the corners of its crop underflow. Those are background.
    brain = load(files["T1"]) != 0
    assert len(np.unique(theirs[brain])) > 1
    assert np.mean(ours[brain] == theirs[brain]) > 0.999
    assert np.array_equal(nib.load(tmp_path / "out/p.nii.gz").affine, nib.load(files["T1"]).affine)

    Segmenter(model, device="cpu").segment(files, tmp_path / "fast")
    fast = load(tmp_path / "fast/p.nii.gz")
    assert fast[brain].any()
    assert "spacing" in options or not fast[~brain].any()


def test_a_network_that_is_tied_to_its_patch_is_shown_nothing_else(tmp_path, monkeypatch):
    from monai.networks import nets

    unetr = nets.UNETR
    monkeypatch.setattr(nets, "UNETR", lambda *given: unetr(*given, 4, 12, 12, 2))
    model = write_model(tmp_path / "model", "UNETRTrainer", patch=(16, 16, 32))
    assert Segmenter(model, device="cpu").segment(write_scans(tmp_path / "p"), tmp_path / "out").written == [
        "p"
    ]


@pytest.mark.cuda
@pytest.mark.parametrize("preset", ["fast", "accurate"])
@pytest.mark.parametrize(
    "options", [{"trainer": "TacaRNetTrainer"}, {"mirror": (0, 1, 2)}, {"configuration": "2d"}]
)
def test_cuda_gives_the_probabilities_of_the_cpu(tmp_path, preset, options):
    model, files = write_model(tmp_path / "model", **options), write_scans(tmp_path / "p")
    for device in ("cpu", "cuda"):
        Segmenter(model, preset=preset, device=device, probabilities=True).segment(files, tmp_path / device)
    cpu, cuda = (load(tmp_path / device / "probabilities/p_WT.nii.gz") for device in ("cpu", "cuda"))
    assert np.abs(cpu - cuda)[cpu > 0].mean() < 0.02
