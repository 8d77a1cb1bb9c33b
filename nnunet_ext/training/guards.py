"""Refusals that keep a training from spoiling an earlier one, or from using plans that are out of date."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dataset_conversion.errors import InputError
from dataset_conversion.json_files import read_json
from nnunet_ext.training.settings import PLANS_KEY

ORIGIN_KEY = "derived_from"  # in derived plans: the plans of nnU-Net's own making whose data they use

_OF_THE_DATASET = ("transpose_forward", "image_reader_writer", "foreground_intensity_properties_per_channel")
_OF_A_CONFIGURATION = ("data_identifier", "spacing", "normalization_schemes", "use_mask_for_norm")


def refuse_to_restart(fold: Path) -> None:
    if any(fold.glob("checkpoint_*.pth")):
        raise InputError(
            f"{fold} already holds checkpoints. Add --c to go on, or remove the folder to start again."
        )


def refuse_other_plans(model: Path, trained_with: Path, plans: Mapping[str, Any]) -> None:
    """All folds of a model share one plans file, so it must not change once any has a checkpoint."""
    if not (trained_with.exists() and any(model.glob("fold_*/checkpoint_*.pth"))):
        return
    if _essence(read_json(trained_with)) != _essence(json.loads(json.dumps(plans))):
        raise InputError(
            f"{model} was trained with other plans under the name {plans['plans_name']}. "
            "Give the new plans another --name, or move that folder away."
        )


def refuse_stale_plans(preprocessed: Path, plans: Mapping[str, Any]) -> None:
    """Prediction preprocesses as the plans say, so they must still describe the data that training reads."""
    origin = preprocessed / f"{plans.get(ORIGIN_KEY)}.json"
    if origin.exists() and _preprocessing(read_json(origin)) != _preprocessing(plans):
        raise InputError(
            f"The dataset has been planned again since {plans['plans_name']} was derived from {origin.stem}. "
            "Derive new plans with `nnunet-ext plan`."
        )


def _essence(plans: dict[str, Any]) -> dict[str, Any]:
    """Without the one setting that only trades time for memory."""
    return plans | {PLANS_KEY: plans.get(PLANS_KEY, {}) | {"checkpointing": None}}


def _preprocessing(plans: Mapping[str, Any]) -> list[Any]:
    configurations = [c for c in plans["configurations"].values() if "spacing" in c]
    return [
        [plans.get(key) for key in _OF_THE_DATASET],
        [[configuration.get(key) for key in _OF_A_CONFIGURATION] for configuration in configurations],
    ]
