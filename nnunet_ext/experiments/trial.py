"""A training of two steps and a prediction, on a generated case in a temporary folder."""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2

from dataset_conversion.errors import InputError
from nnunet_ext.files import write_json
from nnunet_ext.trainers.taca_rnet import TacaRNetTrainer
from nnunet_ext.training.settings import PLANS_KEY

_DATASET, _SIZE = "Dataset001_Trial", (32, 32, 32)


def train_and_predict(device: str) -> str:
    """Through the real loader, step, checkpoint and predictor. Returns what was done."""
    configuration = {
        "data_identifier": "cases",
        "batch_size": 2,
        "patch_size": _SIZE,
        "spacing": [1, 1, 1],
        "use_mask_for_norm": [False],
        "batch_dice": False,
        "architecture": {},
    }
    plans = {
        "dataset_name": _DATASET,
        "plans_name": "trial",
        "transpose_forward": [0, 1, 2],
        "configurations": {"3d_fullres": configuration},
        "continue_training": False,
        PLANS_KEY: {"epochs": 1, "iterations": 2, "mirroring": False},
    }
    description = {"channel_names": {"0": "T1"}, "labels": {"background": 0, "ball": 1}}
    with (
        tempfile.TemporaryDirectory() as root,
        patch.dict(os.environ, nnUNet_preprocessed=root, nnUNet_results=root, nnUNet_wandb_enabled="0"),
    ):
        image = _write_case(Path(root, _DATASET))
        trainer = TacaRNetTrainer(plans, "3d_fullres", "all", description, torch.device(device))  # type: ignore[arg-type]
        trainer.run_training()
        predictor = nnUNetPredictor(
            perform_everything_on_device=device == "cuda", device=torch.device(device), allow_tqdm=False
        )
        predictor.initialize_from_trained_model_folder(trainer.output_folder_base, ["all"])
        logits = predictor.predict_sliding_window_return_logits(torch.from_numpy(image))
    if not logits.isfinite().all():
        raise InputError("The prediction is not finite. Reinstall torch, or train with --precision fp32.")
    return f"TACA-RNet took {trainer.progress.steps} steps, saved a checkpoint and predicted from it."


def _write_case(dataset: Path) -> np.ndarray:
    (dataset / "cases").mkdir(parents=True)
    write_json(dataset / "dataset_fingerprint.json", {})
    ball = (np.linalg.norm(np.indices(_SIZE) - 16, axis=0, keepdims=True) < 8).astype(np.int8)
    image = np.random.default_rng(0).normal(ball, 0.3).astype(np.float32)
    layout = dict.fromkeys(("chunks", "blocks", "chunks_seg", "blocks_seg"), ball.shape)
    properties = {"class_locations": {1: np.argwhere(ball)}}
    nnUNetDatasetBlosc2.save_case(image, ball, properties, str(dataset / "cases" / "ball"), **layout)
    return image
