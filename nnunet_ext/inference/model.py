"""One nnU-Net model folder: its networks, and nnU-Net's own way from scans to their input and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet, ResidualEncoderUNet
from nnunetv2.inference.export_prediction import convert_predicted_logits_to_segmentation_with_correct_shape
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from torch import Tensor, nn

from dataset_conversion.errors import InputError
from dataset_conversion.geometry import UNCHANGED, Reorientation, bounding_box, to_ras
from dataset_conversion.images import MAX_VOXELS
from dataset_conversion.json_files import read_json
from nnunet_ext.comparison.cache import fingerprint
from nnunet_ext.inference.meanings import Labels, channel_sequences
from nnunet_ext.inference.scans import Scans
from nnunet_ext.inference.skull import trained_without_skull
from nnunet_ext.inference.tiles import Tiler
from nnunet_ext.inference.trust import REORIENTING_READERS, check_names, read_checkpoint, trainer_named
from nnunet_ext.networks.base import SegmentationNetwork
from nnunet_ext.networks.fast_unet import FastUNet
from nnunet_ext.trainers.budgeted import BudgetedTrainer
from nnunet_ext.trainers.comparators import UNETRTrainer
from nnunet_ext.training.failures import lacks_memory
from nnunet_ext.training.settings import Settings

TOO_LITTLE_MEMORY = "There is too little memory. Free some, use fewer folds, or another --device."
_GIVE_A_MODEL = "Give -m a folder such as nnUNet_results/Dataset501_X/TRAINER__nnUNetPlans__3d_fullres."


@dataclass(frozen=True)
class Prepared:
    """A network's input, which of its voxels hold tissue, and the way back to the scans' grid."""

    image: Tensor
    tissue: Tensor
    properties: dict[str, Any]
    turn: Reorientation
    box: tuple[slice, ...]
    shape: tuple[int, ...]

    def placed(self, values: np.ndarray, outside: float = 0) -> np.ndarray:
        """One channel of nnU-Net's export, on the scans' grid."""
        whole = np.full(self.shape, outside, values.dtype)
        self.turn.apply(whole[self.box])[...] = values
        return whole


class Model:
    """The folds of one trained model. `folder` may also be one fold's."""

    def __init__(
        self, folder: Path, folds: Sequence[int | str], checkpoint: str, device: torch.device
    ) -> None:
        folder = folder.resolve()
        if folder.name.startswith("fold_") and (folder.parent / "plans.json").is_file():
            own = folder.name.removeprefix("fold_")
            if set(map(str, folds)) - {own}:
                raise InputError(f"{folder} is one fold, and --fold names another. Give -m {folder.parent}.")
            folder, folds = folder.parent, [own]
        self.folder = folder
        descriptions = [folder / "plans.json", folder / "dataset.json"]
        plans, self._dataset = (read_json(path, _GIVE_A_MODEL) for path in descriptions)
        self.checkpoints = _checkpoints(folder, folds, checkpoint)
        self.fingerprint = fingerprint([*descriptions, *self.checkpoints], self.checkpoints)
        try:
            self._plans = PlansManager(dict(plans))
            self.allows_missing = Settings.from_plans(plans).modality_dropout > 0
            self.tilers = [self._load(path, device) for path in self.checkpoints]
            self.labels = Labels.of(self._dataset, self.label_manager.has_regions, folder / "dataset.json")
            self.expects_no_skull = trained_without_skull(plans)
        except InputError:
            raise
        except Exception as error:
            if lacks_memory(error):
                raise InputError(f"{folder} cannot be loaded. {TOO_LITTLE_MEMORY}") from None
            raise InputError(
                f"The JSON files and checkpoints in {folder} are damaged or do not belong together "
                f"({type(error).__name__}: {str(error)[:200]}). Copy the whole folder again."
            ) from None

    @property
    def name(self) -> str:
        return f"{self.folder.name} ({', '.join(path.parent.name for path in self.checkpoints)})"

    def _load(self, path: Path, device: torch.device) -> Tiler:
        checkpoint = read_checkpoint(path)
        trainer = trainer_named(checkpoint["trainer_name"], path)
        self.allows_missing &= issubclass(trainer, BudgetedTrainer)  # nnU-Net's own ignore the setting
        self._configuration = self._plans.get_configuration(checkpoint["init_args"]["configuration"])
        check_names(self._plans, self._configuration, self.folder / "plans.json")
        if self._configuration.previous_stage_name:
            raise InputError(
                f"{self.folder} is the second stage of a cascade. Use nnUNetv2_predict for it, or give -m "
                "a 3d_fullres, 3d_lowres or 2d model."
            )
        self.sequences = channel_sequences(self._dataset, self.folder / "dataset.json")
        self.label_manager = self._plans.get_label_manager(self._dataset)
        outputs, patch = self.label_manager.num_segmentation_heads, tuple(self._configuration.patch_size)
        network = trainer.build_network_architecture(
            self._plans, self._configuration, len(self.sequences), outputs, enable_deep_supervision=False
        )
        network.load_state_dict(checkpoint["network_weights"])
        if len(patch) == 3 and type(network) in (PlainConvUNet, ResidualEncoderUNet):
            network = _on_fast_path(network, device)
        multiple = None
        if isinstance(network, FastUNet):
            multiple = tuple(np.prod(self._configuration.pool_op_kernel_sizes, axis=0).tolist())
        elif isinstance(network, SegmentationNetwork) and not issubclass(trainer, UNETRTrainer):
            multiple = network.stride
        return Tiler(
            network.eval().to(device),
            patch,
            multiple,
            outputs,
            self.label_manager.has_regions,
            tuple(int(axis) for axis in checkpoint.get("inference_allowed_mirroring_axes") or ()),
            device,
        )

    def prepare(self, scans: Scans) -> Prepared:
        grid, shape = scans.reference.grid, scans.reference.stored.shape
        turn = to_ras(grid) if self._plans.plans["image_reader_writer"] in REORIENTING_READERS else UNCHANGED
        spacing = [grid.spacing[axis] for axis in turn.axes[::-1]]
        present = {
            i: scans.images[name].voxels for i, name in enumerate(self.sequences) if name in scans.images
        }
        # nnU-Net crops to this box too, but only after its slowest step.
        box = bounding_box(np.logical_or.reduce([voxels != 0 for voxels in present.values()]))
        parts = {channel: turn.apply(voxels[box]) for channel, voxels in present.items()}
        size = next(iter(parts.values())).shape
        self._check_extent(size, spacing, scans)
        stack = np.zeros((len(self.sequences), *size), np.float32)
        for channel, part in parts.items():
            stack[channel] = part
        image, outside, properties = DefaultPreprocessor(verbose=False).run_case_npy(
            stack, None, {"spacing": spacing}, self._plans, self._configuration, self._dataset
        )
        image[[channel for channel in range(len(image)) if channel not in present]] = 0
        return Prepared(
            torch.as_tensor(image).float(), torch.as_tensor(outside[0] >= 0), properties, turn, box, shape
        )

    def _check_extent(self, size: Sequence[int], spacing: Sequence[float], scans: Scans) -> None:
        millimetres = np.multiply(size, spacing)[self._plans.transpose_forward]
        planned = self._configuration.spacing
        voxels = millimetres[-len(planned) :] / planned
        if voxels.min() < 1 or voxels.prod() * len(self.sequences) > MAX_VOXELS:
            raise InputError(
                f"By the header of {scans.reference.path} ({scans.reference.grid}), the brain measures "
                f"{' x '.join(f'{side:.3g}' for side in millimetres)} mm. Correct the size of its voxels."
            )

    def mask(self, logits: Tensor, prepared: Prepared) -> np.ndarray:
        """The model's labels, on the scans' grid."""
        return prepared.placed(self._export(logits, prepared, False))

    def probabilities(self, logits: Tensor, prepared: Prepared) -> np.ndarray:
        """One channel for each output, on the scans' grid."""
        channels = self._export(logits, prepared, True)[1]
        background = None if self.label_manager.has_regions else 0
        return np.stack([prepared.placed(one, index == background) for index, one in enumerate(channels)])

    def _export(self, logits: Tensor, prepared: Prepared, probabilities: bool) -> Any:
        managers = (self._plans, self._configuration, self.label_manager)
        return convert_predicted_logits_to_segmentation_with_correct_shape(
            logits, *managers, prepared.properties, probabilities, torch.get_num_threads()
        )


def _checkpoints(folder: Path, folds: Sequence[int | str], name: str) -> list[Path]:
    """Those of `folds`, or else of every numbered fold, or else of the fold `all`."""
    found = {
        path.parent.name.removeprefix("fold_"): path for path in folder.glob("fold_*/*") if path.name == name
    }
    wanted = list(dict.fromkeys(map(str, folds))) or sorted(filter(str.isdigit, found)) or ["all"]
    if missing := [fold for fold in wanted if fold not in found]:
        others = sorted(str(path.relative_to(folder)) for path in folder.glob("fold_*/*.pth"))
        remedy = (
            f"Choose with --fold and --checkpoint from: {', '.join(others)}." if others else _GIVE_A_MODEL
        )
        raise InputError(f"{folder} has no {name}{f' for fold {missing[0]}' if folds else ''}. {remedy}")
    return [found[fold] for fold in wanted]


def _on_fast_path(unet: nn.Module, device: torch.device) -> FastUNet:
    """The stock U-Net with faster layers, computing in the type that nnU-Net uses on this device."""
    network = FastUNet(unet).to(memory_format=torch.channels_last_3d)
    network.precision = "fp16" if device.type == "cuda" else "fp32"
    return network
