"""Our batches against those of nnU-Net's own loader and transforms."""

import numpy as np
import pytest
import torch
from batchgeneratorsv2.transforms.intensity.contrast import ContrastTransform
from batchgeneratorsv2.transforms.intensity.gamma import GammaTransform
from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform
from batchgeneratorsv2.transforms.spatial.low_resolution import SimulateLowResolutionTransform
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform, create_affine_matrix_3d
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from scipy.stats import ks_2samp

from nnunet_ext.training import intensity
from nnunet_ext.training.sampling import Crop, label_boxes
from nnunet_ext.training.spatial import make_patch
from tests.networks.tools import DEVICES
from tests.training.tools import ready


def loaders(name, **options):
    return ready(name, **options).get_dataloaders()


def features(loader, batches=300):
    """Measures of each patch that between them respond to every transform."""
    rows = []
    for _ in range(batches):
        batch = next(loader)
        for image, target in zip(batch["data"].cpu(), batch["target"][0].cpu().float(), strict=True):
            roughness = [image.diff(dim=axis).abs().mean() for axis in (1, 3)]
            position = [target.sum(0).flatten(1)[:3].sum(), target[..., :6].sum()]
            levels = [image.mean(), image.std(), image.max(), (image == 0).float().mean(), image[0].median()]
            rows.append([*roughness, *position, *levels, target[0].sum(), target[-1].sum()])
    return np.array(rows)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("labels", "patch"), [("regions+ignore", (16, 16, 16)), ("labels", (4, 16, 16))])
def test_patches_are_distributed_as_nnunet_s(device, labels, patch):
    np.random.seed(0)
    torch.manual_seed(0)
    stock = features(loaders(nnUNetTrainer, labels=labels, patch=patch)[0])
    ours = features(loaders("FastUNetTrainer", labels=labels, patch=patch, seed=0, device=device)[0])
    assert ks_2samp(ours, stock).pvalue.min() > 0.001


def test_the_probabilities_are_nnunet_s():
    transforms = loaders(nnUNetTrainer)[0].data_loader.transforms.transforms
    stock = [
        transform.apply_probability for transform in transforms if hasattr(transform, "apply_probability")
    ]
    assert [probability for probability, _ in intensity.NNUNET_INTENSITY] == stock


@pytest.mark.parametrize("labels", ["regions", "regions+ignore", "labels", "labels+ignore"])
def test_targets_are_those_of_nnunet_s_transforms(labels):
    stock, ours = (loaders(name, labels=labels)[1] for name in (nnUNetTrainer, "FastUNetTrainer"))
    segmentation = torch.randint(-1, 4, (1, 16, 16, 16), dtype=torch.int16)
    found = ours.target_format.targets(segmentation[None])
    expected = stock.data_loader.transforms(
        image=torch.zeros(2, 16, 16, 16), segmentation=segmentation.clone()
    )
    torch.testing.assert_close([target[0] for target in found], expected["segmentation"])


@pytest.mark.parametrize("device", DEVICES)
def test_rotation_and_scaling_equal_nnunet_s(device):
    torch.manual_seed(0)
    image, labels = torch.randn(2, 15, 18, 13), torch.randint(-1, 11, (1, 15, 18, 13), dtype=torch.int8)
    labels[0, 4:7, 9:13, 3:5], labels[0, 0, 0, 0] = 11, 13  # a small label, and one that misses the patch
    stock = SpatialTransform(
        (12, 10, 14), 0, False, p_rotation=1, rotation=0.4, p_scaling=1, scaling=1.3,
        border_mode_seg="constant", padding_value_seg=-1,
    )(image=image, segmentation=labels)  # fmt: skip
    matrix = create_affine_matrix_3d([0.4] * 3, [1.3] * 3)
    crop = Crop(
        image.to(device), labels.to(device), np.array([7, 8.5, 6]), matrix, label_boxes(labels[0].numpy())
    )
    found_image, found_labels = (tensor.cpu() for tensor in make_patch(crop, (12, 10, 14)))
    torch.testing.assert_close(found_image, stock["image"], atol=1e-4, rtol=0)
    assert torch.equal(found_labels, stock["segmentation"])


@pytest.mark.parametrize("label", [-1, 0, 2])
def test_a_rotated_crop_of_one_label_keeps_it(label):
    labels = torch.full((1, 9, 9, 9), label, dtype=torch.int8)
    matrix = create_affine_matrix_3d([0.4] * 3, [1] * 3)
    crop = Crop(torch.ones(1, 9, 9, 9), labels, np.full(3, 4), matrix, label_boxes(labels[0].numpy()))
    assert make_patch(crop, (4, 4, 4))[1].unique().tolist() == [label]


class Fixed:
    """In place of random numbers: every channel is chosen, and every value is 0.8."""

    def random(self):
        return 0.0

    def uniform(self, low, high):
        return 0.8


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("index", "stock"),
    [
        (1, GaussianBlurTransform(0.8)),
        (3, ContrastTransform(0.8, True, False)),
        (4, SimulateLowResolutionTransform(0.8, False, True, None)),
        (5, GammaTransform(0.8, 1, False, 1, 1)),
        (6, GammaTransform(0.8, 0, False, 1, 1)),
    ],
)
@pytest.mark.parametrize("shape", [(9, 11, 14), (33, 70, 40)])  # one band of a filter's matrix, and several
def test_intensity_changes_equal_nnunet_s(device, index, stock, shape):
    image = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    found = image[None].clone().to(device)
    change = intensity.NNUNET_INTENSITY[index]
    intensity.change_intensities(found, [change], [intensity.Context(Fixed(), 2)], together=device != "cpu")
    torch.testing.assert_close(found[0].cpu(), stock(image=image)["image"], atol=1e-4, rtol=0)


def changed(images, changes, *, together, thick_slices=False):
    contexts = [
        intensity.Context(np.random.default_rng(patch), images.shape[1], thick_slices)
        for patch in range(len(images))
    ]
    images = images.clone()
    intensity.change_intensities(images, changes, contexts, together=together)
    return images


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("thick_slices", [False, True])
def test_changing_a_batch_at_once_equals_changing_each_volume(device, thick_slices):
    images = torch.randn(24, 3, 5, 37, 8, generator=torch.Generator().manual_seed(0)).to(device)
    others = (intensity.SCALE_BY_A_TENTH, intensity.SHIFT_BY_A_TENTH, intensity.SCALE_AND_SHIFT_EACH)
    for change in (*(change for _, change in intensity.NNUNET_INTENSITY[1:]), *others):
        at_once, each = (
            changed(images, [(0.5, change)], together=together, thick_slices=thick_slices)
            for together in (True, False)
        )
        torch.testing.assert_close(at_once, each, atol=1e-4, rtol=0)
        assert 0 < (at_once != images).flatten(1).any(1).sum() < len(images)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("together", [False, True])
def test_a_patch_s_channels_get_independent_noise_of_one_strength(device, together):
    change = intensity.NNUNET_INTENSITY[0][1]
    noise = changed(torch.zeros(3, 2, 20, 20, 20, device=device), [(1, change)], together=together).cpu()
    deviations = noise.std((2, 3, 4))
    torch.testing.assert_close(deviations[:, 0], deviations[:, 1], atol=0, rtol=0.05)
    assert deviations.max() < 0.1 and deviations[:, 0].std() > 0.005
    assert (noise.flatten(2).flatten(0, 1).corrcoef() - torch.eye(6)).abs().max() < 0.05


def test_thick_slices_keep_their_resolution_across_slices():
    slices = torch.arange(7.0).square().view(7, 1, 1).repeat(4, 2, 1, 9, 9)
    change = [(1, intensity.NNUNET_INTENSITY[4][1])]
    torch.testing.assert_close(changed(slices, change, together=False, thick_slices=True), slices)
    assert not torch.allclose(changed(slices, change, together=False), slices)


def test_a_seed_fixes_the_batches_whatever_the_threads(monkeypatch):
    def images(seed, threads):
        monkeypatch.setenv("nnUNet_n_proc_DA", threads)
        loader = loaders("TacaRNetTrainer", seed=seed)[0]
        return torch.cat([next(loader)["data"] for _ in range(10)])

    assert torch.equal(images(1, "0"), images(1, "2"))
    assert not torch.equal(images(1, "0"), images(2, "0"))
