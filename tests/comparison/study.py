"""A generated dataset with results laid out as nnU-Net leaves them. A prediction is the truth, shifted."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import SimpleITK as sitk
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIOWithReorient

from dataset_conversion.labels import SCHEMES, dataset_labels
from dataset_conversion.tables import write_csv

NAME = "Dataset007_Study"
SHAPE = (16, 20, 24)
ARCHITECTURE = {
    "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
    "arch_kwargs": {
        "n_stages": 2,
        "features_per_stage": [4, 8],
        "conv_op": "torch.nn.Conv3d",
        "kernel_sizes": [[3, 3, 3]] * 2,
        "strides": [[1, 1, 1], [2, 2, 2]],
        "n_conv_per_stage": [1, 1],
        "n_conv_per_stage_decoder": [1],
    },
    "_kw_requires_import": ["conv_op"],
}
CONFIGURATION = {
    "patch_size": list(SHAPE),
    "batch_size": 2,
    "architecture": ARCHITECTURE,
    "spacing": [1.0, 1.0, 1.0],
    "preprocessor_name": "DefaultPreprocessor",
    "normalization_schemes": ["NoNormalization"],
    "use_mask_for_norm": [False],
    **{f"resampling_fn_{kind}": "resample_data_or_seg_to_shape" for kind in ("data", "seg", "probabilities")},
    **{f"resampling_fn_{kind}_kwargs": {} for kind in ("data", "seg", "probabilities")},
}


def write_image(array, path):
    """On SimpleITK's default grid, which is LPS."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(sitk.GetImageFromArray(array), path)


def write_json(value, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def tumour(index):
    """Off centre, so that a flip ruins the overlap, and of another size in each case."""
    labels = np.zeros(SHAPE, np.uint8)
    labels[3:12, 1:10, 1 : 10 + index % 7] = 2
    labels[4:11, 2:9, 2 : 8 + index % 3] = 1
    labels[5:10, 3:8, 3 : 6 + index % 2] = 3
    return labels


def shifted(voxels):
    return lambda case, truth: np.roll(truth, voxels, axis=2)


@dataclass
class Study:
    root: Path
    truths: dict
    folds: list

    @classmethod
    def make(cls, root, monkeypatch, cases=12, *, truth=tumour, table=None, held_out=0, **description):
        """Two folds of alternate cases. `table` overrides columns of cases.csv, and False leaves it out."""
        for store in ("raw", "preprocessed", "results"):
            monkeypatch.setenv(f"nnUNet_{store}", str(root / store))
        names = [f"case{index:02d}" for index in range(cases)] if isinstance(cases, int) else cases
        training = names[: len(names) - held_out]
        study = cls(
            root, {name: truth(index) for index, name in enumerate(names)}, [training[::2], training[1::2]]
        )
        for name, labels in study.truths.items():
            part = "Tr" if name in training else "Ts"
            write_image(labels, study.raw / f"labels{part}/{name}.nii.gz")
            write_image(labels.astype(np.float32) + 1, study.raw / f"images{part}/{name}_0000.nii.gz")
        labels = {} if "labels" in description else dataset_labels(SCHEMES["brats2023"])
        common = {"channel_names": {"0": "FLAIR"}, "file_ending": ".nii.gz"}
        write_json(common | labels | description, study.raw / "dataset.json")
        if table is not False:
            splits = ["train"] * len(training) + ["test"] * held_out
            columns = {"case": names, "patient": names, "source": "made up", "split": splits}
            write_csv(pd.DataFrame(columns | (table or {})), study.raw / "cases.csv")
        return study

    @property
    def raw(self):
        return self.root / "raw" / NAME

    def train(
        self, trainer, predict, *, plans="nnUNetPlans", folds=(0, 1), settings=None, npz=None, **planned
    ):
        """A run of 30 steps. With `settings` it is one of ours; `npz` is its probabilities' confidence."""
        run = self.root / "results" / NAME / f"{trainer}__{plans}__3d_fullres"
        write_json(json.loads((self.raw / "dataset.json").read_text()), run / "dataset.json")
        plans = {
            "plans_name": plans,
            "image_reader_writer": "SimpleITKIOWithReorient",
            "transpose_forward": [0, 1, 2],
            "transpose_backward": [0, 1, 2],
            "label_manager": "LabelManager",
            "foreground_intensity_properties_per_channel": {"0": {}},
            "configurations": {"3d_fullres": CONFIGURATION | planned},
            "nnunet_ext": settings or {},
        }
        write_json(plans, run / "plans.json")
        for number in folds:
            cases = self.folds[0 if number == "all" else number]
            fold = run / f"fold_{number}"
            for case in cases:
                write_image(predict(case, self.truths[case]), fold / f"validation/{case}.nii.gz")
                if npz:
                    _save_probabilities(fold / f"validation/{case}", npz)
            scored = [{"prediction_file": f"/elsewhere/validation/{case}.nii.gz"} for case in cases]
            write_json({"metric_per_case": scored}, fold / "validation/summary.json")
            write_json({"num_iterations_per_epoch": "10", "device": "cpu"}, fold / "debug.json")
            (fold / "training_log_2025_1_1_10_00_00.txt").write_text(log_text(range(3)))
            if settings is not None:
                record = {
                    "steps": 10 * settings.get("epochs", 3),
                    "training_seconds": 20.0,
                    "parameters": 1234,
                    "device": "cpu",
                    "validation_seconds_per_case": 0.5,
                    "training_cases": [case for other in self.folds for case in other if case not in cases],
                    "validation_cases": cases,
                }
                write_json(record, fold / "run.json")
        return run


def log_text(epochs, day="2025-01-01", seconds=4.0):
    lines = []
    for epoch in epochs:
        lines += [
            f"Epoch {epoch}",
            f"train_loss -0.{epoch + 1}",
            f"Pseudo dice [np.float32(0.{epoch + 2}), np.float32(nan), np.float32(0.{epoch})]",
            f"Epoch time: {seconds} s",
        ]
    lines += [
        "predicting a",
        "a, shape torch.Size([1, 8, 8, 8]), rank 0",
        "predicting b",
        "Validation complete",
    ]
    return "".join(f"{day} 10:00:{second:02d}.250000: {line} \n" for second, line in enumerate(lines))


def _save_probabilities(stem, confidence):
    """In the reader's orientation, as nnU-Net saves them."""
    (mask,), _ = SimpleITKIOWithReorient().read_seg(f"{stem}.nii.gz")
    regions = np.stack([np.isin(mask, values) for values in SCHEMES["brats2023"].regions.values()])
    np.savez(f"{stem}.npz", probabilities=np.where(regions, confidence, 1 - confidence).astype(np.float32))


def dice(findings, model, region="WT"):
    return (
        findings.scores.query("model == @model and region == @region").set_index("case")["dice"].sort_index()
    )
