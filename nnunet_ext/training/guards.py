"""Refusals that keep a training from spoiling an earlier one, or from using plans that are out of date."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dataset_conversion.errors import InputError
from dataset_conversion.json_files import read_json
from nnunet_ext.training.record import read_record
from nnunet_ext.training.settings import PLANS_KEY

ORIGIN_KEY = "derived_from"  # in derived plans: the plans of nnU-Net's own making whose data they use

_OF_THE_DATASET = ("transpose_forward", "image_reader_writer", "foreground_intensity_properties_per_channel")
_OF_A_CONFIGURATION = ("data_identifier", "spacing", "normalization_schemes", "use_mask_for_norm")


@contextmanager
def only_process_in(fold: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, however that happens."""
    try:
        held = FileLock(fold / "fold.lock", timeout=0).acquire()
    except Timeout:
        raise InputError(
            f"Another process is training or validating {fold}. Wait for it, or stop it and add --c."
        ) from None
    with held:
        yield


def has_checkpoints(fold: Path) -> bool:
    return any(fold.glob("checkpoint_*.pth"))


def refuse_to_restart(fold: Path) -> None:
    if has_checkpoints(fold):
        raise InputError(
            f"{fold} already holds checkpoints. Add --c to go on, or remove the folder to start again."
        )


def refuse_other_cases(fold: Path, training: Sequence[str], validation: Sequence[str]) -> None:
    """Under other folds, weights would be validated on cases that they were trained on."""
    record = read_record(fold) if has_checkpoints(fold) else {}
    for key, cases in (("validation_cases", validation), ("training_cases", training)):
        if moved := set(record.get(key, cases)) ^ set(cases):
            raise InputError(
                f"{fold} was trained under other folds than splits_final.json now has: see {min(moved)}. "
                "Restore the folds, which that folder's run.json lists, or move the folder away."
            )


def refuse_other_plans(model: Path, trained_with: Path, plans: Mapping[str, Any]) -> None:
    """All folds of a model share one plans file, so it must not change once any has a checkpoint."""
    if not (trained_with.exists() and any(map(has_checkpoints, model.glob("fold_*")))):
        return
    if _essence(read_json(trained_with)) != _essence(json.loads(json.dumps(plans))):
        raise InputError(
            f"{model} was trained with other plans under the name {plans['plans_name']}. "
            "Give the new plans another --name, or move that folder away. The old ones are its plans.json."
        )


def refuse_other_labels(model: Path, description: Mapping[str, Any]) -> None:
    """All folds share one dataset.json too, which says what the network's inputs and outputs mean."""
    if not ((model / "dataset.json").exists() and any(map(has_checkpoints, model.glob("fold_*")))):
        return
    before = read_json(model / "dataset.json")
    for key in ("labels", "regions_class_order", "channel_names"):
        if before.get(key) != description.get(key):
            raise InputError(
                f"{model} was trained with other {key} than the dataset now has. "
                "Restore them from its dataset.json, or move that folder away."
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
