"""The accurate preset beside nnU-Net's own predictor, and the fast one's shortcuts."""

import nibabel as nib
import numpy as np
import pytest
import torch
from nnunetv2.inference.export_prediction import export_prediction_from_logits
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor

from nnunet_ext.inference.segmenter import Segmenter
from nnunet_ext.inference.tiles import Tiler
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


class Threshold(torch.nn.Module):
    """Finds what is bright, the same in any window, and notes what it was shown."""

    def __init__(self, softmax):
        super().__init__()
        self.softmax, self.shown = softmax, []

    def forward(self, image):
        self.shown.append(image)
        return torch.cat([torch.zeros_like(image), image - 2], 1) if self.softmax else image - 2


@pytest.mark.parametrize("multiple", [(4, 4, 4), None])
@pytest.mark.parametrize("softmax", [False, True])
def test_fast_finds_every_lesion_and_shows_the_network_no_empty_tile(multiple, softmax):
    image = torch.zeros(1, 61, 50, 47)
    image[:, :25], image[:, :, :20] = 1, 1
    image[:, 5:14, 20:31, 8:15] = image[:, 60, 0, 46] = 3
    network = Threshold(softmax)
    tiler = Tiler(network, (16, 16, 16), multiple, 1 + softmax, not softmax, (0, 1, 2), torch.device("cpu"))
    logits = tiler.predict(image, image[0] != 0, "fast")
    assert torch.equal(logits.argmax(0) == 1 if softmax else logits[0] > 0, image[0] == 3)
    assert torch.allclose(logits[-1][image[0] != 0], image[image != 0] - 2, atol=1e-4)
    assert all(tile.any() for batch in network.shown for tile in batch)
    assert max(map(len, network.shown)) > 1
    if multiple:
        assert sum(batch.numel() for batch in network.shown) < 1.3 * image.numel()
    else:
        assert {batch.shape[2:] for batch in network.shown} == {(16, 16, 16)}


class Cramped(torch.nn.Conv3d):
    """Runs out of memory when it is shown more than `room` voxels at once."""

    def __init__(self, room):
        torch.manual_seed(0)
        super().__init__(1, 1, 3, padding=1)
        self.room = room

    def forward(self, image):
        if image.numel() > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super().forward(image)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("preset", ["fast", "accurate"])
def test_a_device_that_runs_out_of_memory_gets_less_at_a_time(monkeypatch, preset, device):
    image, device = torch.randn(1, 40, 40, 40, generator=torch.manual_seed(0)), torch.device(device)

    def logits(room, multiple=(4, 4, 4)):
        tiler = Tiler(Cramped(room).to(device), (16, 16, 16), multiple, 1, True, (0,), device)
        return tiler.predict(image, image[0] != 0, preset)

    ample, tiles_only = logits(np.inf), logits(np.inf, None)
    assert torch.allclose(logits(20**3), ample, atol=0.01)  # one window
    assert torch.allclose(logits(16**3), tiles_only, atol=0.01)
    with pytest.raises(torch.OutOfMemoryError):
        logits(16**3 - 1)

    refused = []

    def move(tensor, *where, original=torch.Tensor.to):
        if where[0] is device and tensor.numel() >= image.numel():
            refused.append(tensor.shape)
            raise RuntimeError("CUDA error: out of memory")
        return original(tensor, *where)

    monkeypatch.setattr(torch.Tensor, "to", move)
    assert torch.allclose(logits(np.inf), ample, atol=0.01)  # the image and the sums do not fit
    assert refused == [image.shape]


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
