"""Small plans and preprocessed cases, made without nnU-Net's programs."""

import json

import numpy as np
import torch
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext.trainers import TRAINERS

DATASET = "Dataset001_Small"
NARROW = {"widths": [4, 8, 8, 16, 16], "swin_width": 12}
LABELS = {
    "regions": {"background": 0, "WT": [1, 2, 3], "TC": [1, 3], "ET": 3},
    "regions+ignore": {"background": 0, "WT": [1, 2], "TC": 1, "ignore": 3},
    "labels": {"background": 0, "a": 1, "b": 2, "c": 3},
    "labels+ignore": {"background": 0, "a": 1, "b": 2, "ignore": 3},
}


def make_plans(patch=(16, 16, 16), residual=False, **settings):
    configuration = {
        "data_identifier": "nnUNetPlans_3d_fullres",
        "batch_size": 2,
        "patch_size": list(patch),
        "spacing": [1.0, 1.0, 1.0],
        "use_mask_for_norm": [True, True],
        "batch_dice": False,
        "architecture": {
            "network_class_name": "dynamic_network_architectures.architectures.unet."
            + ("ResidualEncoderUNet" if residual else "PlainConvUNet"),
            "arch_kwargs": {
                "n_stages": 3,
                "features_per_stage": [8, 16, 32],
                "conv_op": "torch.nn.Conv3d",
                "kernel_sizes": [[3, 3, 3]] * 3,
                "strides": [[1, 1, 1], [2, 2, 2], [2, 2, 2]],
                **({"n_blocks_per_stage": [1, 3, 4]} if residual else {"n_conv_per_stage": [2, 2, 2]}),
                "n_conv_per_stage_decoder": [1, 1] if residual else [2, 2],
                "conv_bias": True,
                "norm_op": "torch.nn.InstanceNorm3d",
                "norm_op_kwargs": {"eps": 1e-5, "affine": True},
                "nonlin": "torch.nn.LeakyReLU",
                "nonlin_kwargs": {"inplace": True},
            },
            "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
        },
    }
    configuration["batch_size"] = settings.get("batch_size", 2)
    return {
        "dataset_name": DATASET,
        "plans_name": "nnUNetPlans",
        "transpose_forward": [0, 1, 2],
        "configurations": {"3d_fullres": configuration, "2d": {**configuration, "patch_size": [16, 16]}},
        "nnunet_ext": NARROW | settings,
    }


def build_network(trainer, inputs=4, outputs=3, deep=False, **plans):
    """As nnU-Net's predictor builds it."""
    manager = PlansManager(make_plans(**plans))
    return TRAINERS.get(trainer, trainer).build_network_architecture(
        manager, manager.get_configuration("3d_fullres"), inputs, outputs, enable_deep_supervision=deep
    )


def write_cases(root, shape=(22, 26, 14), count=5):
    """Nested balls of labels 2, 1 and 3 that both channels show, in a case that is thinner than the patch."""
    folder = root / DATASET / "nnUNetPlans_3d_fullres"
    folder.mkdir(parents=True)
    (folder.parent / "dataset_fingerprint.json").write_text(json.dumps({}))
    rng = np.random.default_rng(0)
    for number in range(count):
        centre = rng.uniform(0.35, 0.65, 3) * shape
        radius = np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1) - centre, axis=-1)
        labels = np.array([3, 1, 2, 0, -1], np.int8)[np.digitize(radius, [2.5, 4.5, 7, 14])][None]
        image = ((labels + rng.normal(0.5, 0.3, (2, *shape))) * (labels >= 0)).astype(np.float32)
        locations = {np.int64(value): np.argwhere(labels == value) for value in (1, 2)}
        locations[-1, 0, 1, 2] = np.argwhere(labels != 3)
        blocks = {"chunks": (1, *shape), "blocks": (1, *shape)}
        blocks |= {f"{key}_seg": value for key, value in blocks.items()}
        nnUNetDatasetBlosc2.save_case(
            image, labels, {"class_locations": locations}, str(folder / f"case{number}"), **blocks
        )


def make_trainer(
    trainer, labels="regions", device="cpu", configuration="3d_fullres", resume=False, fold=0, **plans
):
    dataset = {"channel_names": {"0": "T1", "1": "T2"}, "labels": LABELS[labels]}
    if labels.startswith("regions"):
        dataset["regions_class_order"] = [2, 1, 3][: 2 if "ignore" in labels else 3]
    plans = make_plans(**plans) | {"continue_training": resume}
    return TRAINERS.get(trainer, trainer)(plans, configuration, fold, dataset, torch.device(device))


def ready(name, **options):
    trainer = make_trainer(name, **options)
    trainer.initialize()
    return trainer


def before_step(trainer, number, action):
    step = trainer.train_step

    def disturbed(batch):
        if trainer.progress.steps == number:
            action()
        return step(batch)

    trainer.train_step = disturbed
    return trainer
