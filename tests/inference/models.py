"""Small untrained model folders, as nnU-Net lays them out."""

import json

import numpy as np
import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext.trainers import TRAINERS
from tests.training.tools import make_plans

CHANNELS = ("T1", "T1ce", "T2", "FLAIR")
OURS = {
    "labels": {"background": 0, "WT": [1, 2, 3], "TC": [1, 3], "ET": [3]},
    "regions_class_order": [2, 1, 3],
}
STOCK_BRATS = {
    "labels": {"background": 0, "whole tumor": [1, 2, 3], "tumor core": [2, 3], "enhancing tumor": [3]},
    "regions_class_order": [1, 2, 3],
}
DECATHLON = {"labels": {"background": 0, "edema": 1, "non-enhancing tumor": 2, "enhancing tumour": 3}}


def full_plans(reader="SimpleITKIOWithReorient", transpose=(0, 1, 2), spacing=(1, 1, 1), **settings):
    plans = make_plans(**settings)
    flat = json.loads(json.dumps(plans["configurations"]["2d"]).replace("3d", "2d"))
    flat["architecture"]["arch_kwargs"] |= {"kernel_sizes": [[3, 3]] * 3, "strides": [[1, 1], [2, 2], [2, 2]]}
    plans["configurations"]["2d"] = flat
    for configuration in plans["configurations"].values():
        configuration |= {
            "spacing": list(spacing)[-len(configuration["patch_size"]) :],
            "preprocessor_name": "DefaultPreprocessor",
            "normalization_schemes": ["ZScoreNormalization"] * 4,
            "use_mask_for_norm": [True] * 4,
        }
        for kind, order in {"data": 3, "seg": 1, "probabilities": 1}.items():
            configuration[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
            configuration[f"resampling_fn_{kind}_kwargs"] = {"is_seg": kind == "seg", "order": order}
    return plans | {
        "image_reader_writer": reader,
        "transpose_forward": list(transpose),
        "transpose_backward": np.argsort(transpose).tolist(),
        "original_median_shape_after_transp": [140, 171, 137],
        "original_median_spacing_after_transp": [1, 1, 1],
        "foreground_intensity_properties_per_channel": {str(channel): {} for channel in range(4)},
    }


def write_model(
    folder,
    trainer="nnUNetTrainer",
    labels=OURS,
    channels=CHANNELS,
    folds=(0,),
    configuration="3d_fullres",
    mirror=None,
    **plans,
):
    """A fold's number is the seed of its weights."""
    plans = full_plans(**plans)
    dataset = {"channel_names": dict(enumerate(channels)), **labels, "file_ending": ".nii.gz"}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps(dataset))
    manager = PlansManager(plans)
    for fold in folds:
        torch.manual_seed(fold)
        network = TRAINERS.get(trainer, nnUNetTrainer).build_network_architecture(
            manager,
            manager.get_configuration(configuration),
            len(channels),
            manager.get_label_manager(dataset).num_segmentation_heads,
        )
        checkpoint = {
            "network_weights": network.state_dict(),
            "logging": {"dice": [[np.float32(0.5)]], "loss": [np.float64(1), np.ones(2)]},
            "init_args": {"configuration": configuration, "device": torch.device("cuda")},
            "trainer_name": trainer,
            "inference_allowed_mirroring_axes": mirror,
        }
        (folder / f"fold_{fold}").mkdir(exist_ok=True)
        torch.save(checkpoint, folder / f"fold_{fold}" / "checkpoint_final.pth")
    return folder


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def edit_checkpoint(model, change):
    path = model / "fold_0" / "checkpoint_final.pth"
    content = torch.load(path, weights_only=False)
    change(content)
    torch.save(content, path)
