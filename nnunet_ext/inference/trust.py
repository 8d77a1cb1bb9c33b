"""Opening a model from someone else without running its code.

A checkpoint is a pickle, and nnU-Net imports whatever a plans file names. Here a checkpoint gives only
tensors and plain values, and every name must be on a list.
"""

import pickle
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import torch
from nnunetv2.training import nnUNetTrainer as stock_trainers
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.find_class_by_name import recursive_find_python_class
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import nn

from dataset_conversion.errors import InputError
from nnunet_ext.trainers import TRAINERS
from nnunet_ext.training.checkpoints import find_damage

REORIENTING_READERS = ("SimpleITKIOWithReorient", "NibabelIOWithReorient")
_READERS = ("SimpleITKIO", "NibabelIO", *REORIENTING_READERS)
_RESAMPLERS = ("resample_data_or_seg_to_shape", "resample_torch_fornnunet", "no_resampling_hack")
_NORMALISERS = ("ZScoreNormalization", "CTNormalization", "NoNormalization", "RescaleTo01Normalization")
_NETWORKS = [
    f"dynamic_network_architectures.architectures.{name}"
    for name in ("unet.PlainConvUNet", "unet.ResidualEncoderUNet", "residual_unet.ResidualEncoderUNet")
]
_LAYER_NAMES = (
    *(f"{kind}{axes}d" for kind in ("Conv", "InstanceNorm", "BatchNorm", "Dropout") for axes in (2, 3)),
    *("Dropout", "LeakyReLU", "ReLU", "PReLU", "ELU", "GELU", "SiLU", "Mish"),
)
_LAYERS = [f"{home}.{name}" for name in _LAYER_NAMES for home in ("torch.nn", getattr(nn, name).__module__)]


class _Unread:
    """Stands in for the NumPy values in a checkpoint's training log, which prediction does not need."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


_NUMPY_NAMES = [
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
]


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The checkpoint, with its tensors mapped from the file so that the optimiser's take no memory."""
    damaged = InputError(f"{path} is cut off, damaged or no checkpoint. Copy or download it again.")
    try:
        if find_damage(path):
            raise damaged
        with torch.serialization.safe_globals([(_Unread, name) for name in _NUMPY_NAMES]):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} holds more than weights and plain values, and loading the rest could run its code. "
            "Ask its author for a checkpoint as nnU-Net writes it."
        ) from None
    except RuntimeError, EOFError, OSError:
        raise damaged from None


def trainer_named(name: str, checkpoint: Path) -> type[nnUNetTrainer]:
    """One of this project's trainers or of nnU-Net's own. No other folder is searched."""
    found = {**TRAINERS, "nnUNetTrainer": nnUNetTrainer}.get(name) or recursive_find_python_class(
        stock_trainers.__path__[0], name, stock_trainers.__name__
    )
    if not (isinstance(found, type) and issubclass(found, nnUNetTrainer)):
        raise _refusal(checkpoint, "trainer", name)
    return found


def check_names(plans: PlansManager, configuration: ConfigurationManager, path: Path) -> None:
    """Refuse plans that name a class or function outside the lists."""
    for role, name, allowed in _names(plans, configuration):
        if name not in allowed:
            raise _refusal(path, role, name)


def _names(plans: PlansManager, configuration: ConfigurationManager) -> Iterator[tuple[str, Any, Collection]]:
    yield "reader", plans.plans["image_reader_writer"], _READERS
    yield "label manager", plans.plans.get("label_manager", "LabelManager"), ["LabelManager"]
    yield "preprocessor", configuration.preprocessor_name, ["DefaultPreprocessor"]
    yield "network", configuration.network_arch_class_name, _NETWORKS
    for name in configuration.normalization_schemes:
        yield "normalisation", name, _NORMALISERS
    for kind in ("data", "seg", "probabilities"):
        yield "resampling function", configuration.configuration[f"resampling_fn_{kind}"], _RESAMPLERS
    # nnUNetTrainerBN imports conv_op even if the plans do not ask for that.
    for key in ("conv_op", *configuration.network_arch_init_kwargs_req_import):
        yield "layer", configuration.network_arch_init_kwargs.get(key), [None, *_LAYERS]


def _refusal(path: Path, role: str, name: object) -> InputError:
    return InputError(
        f"{path} names the {role} {name!r}, which is not among those that are known to be safe. "
        "If you trust its author and have that code installed, use nnUNetv2_predict."
    )
