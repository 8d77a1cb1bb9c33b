"""The trainer of a `SegmentationNetwork`: its recipe, precision, loss and batches."""

import secrets
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from nnunetv2.training.loss.deep_supervision import DeepSupervisionWrapper
from nnunetv2.utilities.default_n_proc_DA import get_allowed_n_proc_DA
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import Tensor, nn

from dataset_conversion.errors import InputError
from nnunet_ext.networks.base import SegmentationNetwork
from nnunet_ext.networks.precision import compute_dtype
from nnunet_ext.networks.resize import resize
from nnunet_ext.trainers.budgeted import BudgetedTrainer
from nnunet_ext.training.allocator import keep_freed_memory
from nnunet_ext.training.loader import PatchLoader, TargetFormat
from nnunet_ext.training.recipes import Recipe
from nnunet_ext.training.sampling import PatchSampler
from nnunet_ext.training.settings import Settings


@dataclass(frozen=True)
class NetworkSpec:
    """All that is known when a network is built, for training and for prediction alike."""

    inputs: int
    outputs: int
    settings: Settings
    plans: PlansManager
    configuration: ConfigurationManager


class FastTrainer(BudgetedTrainer):
    """A subclass writes `make_network`, and may set its recipes and write `make_loss`."""

    default_recipe: ClassVar[Recipe] = Recipe()
    paper_recipe: ClassVar[Recipe] = Recipe()
    fused_optimiser = True

    @classmethod
    def make_network(cls, spec: NetworkSpec) -> SegmentationNetwork:
        raise NotImplementedError

    def output_weights(self) -> tuple[float, ...]:
        """The loss weight of each of the network's outputs."""
        return (1.0,)

    def make_loss(self) -> nn.Module | None:
        """The trainer's own loss, over lists of outputs and targets. None means nnU-Net's."""
        return None

    @classmethod
    def choose_recipe(cls, settings: Settings) -> Recipe:
        recipe = {"default": cls.default_recipe, "paper": cls.paper_recipe, "nnunet": Recipe()}[
            settings.recipe
        ]
        return replace(recipe, learning_rate=settings.learning_rate or recipe.learning_rate)

    @classmethod
    def build_network_architecture(
        cls,
        plans_manager: PlansManager,
        configuration_manager: ConfigurationManager,
        num_input_channels: int,
        num_output_channels: int,
        enable_deep_supervision: bool = True,
    ) -> SegmentationNetwork:
        if len(configuration_manager.patch_size) != 3:
            raise InputError(
                f"{cls.__name__} trains 3D networks only. Use the configuration 3d_fullres, not 2d."
            )
        keep_freed_memory()
        settings = Settings.from_plans(plans_manager.plans)
        network = cls.make_network(
            NetworkSpec(
                num_input_channels, num_output_channels, settings, plans_manager, configuration_manager
            )
        )
        network.precision = settings.precision
        network.deep_supervision = enable_deep_supervision
        return network.to(memory_format=torch.channels_last_3d)

    def initialize(self) -> None:
        if self.compute_dtype() != torch.float16:
            self.grad_scaler = None
        super().initialize()
        self.print_to_log_file(f"Computing in {self.compute_dtype()}, with settings: {self.settings}")

    def compute_dtype(self) -> torch.dtype:
        return compute_dtype(self.settings.precision, self.device)

    def forward_context(self) -> AbstractContextManager[object]:
        return nullcontext()  # the network sets its own autocast

    def set_deep_supervision_enabled(self, enabled: bool) -> None:
        self.bare_network().deep_supervision = enabled

    def _get_deep_supervision_scales(self) -> list[list[float]]:
        return [[1.0, 1.0, 1.0]] * len(self.output_weights())

    def _build_loss(self) -> Any:
        loss = None if self.settings.recipe == "nnunet" else self.make_loss()
        if loss is not None:
            return torch.compile(loss) if self._do_i_compile() else loss
        # nnU-Net's own wrapper would halve each output's weight and zero the last.
        self.enable_deep_supervision = False
        stock = _AtFullSize(super()._build_loss())
        self.enable_deep_supervision = True
        return DeepSupervisionWrapper(stock, [w / sum(self.output_weights()) for w in self.output_weights()])

    def get_dataloaders(self) -> tuple[Any, Any]:
        if self.is_cascaded:  # only nnU-Net's loader augments the previous stage's masks
            return super().get_dataloaders()
        rotation, thick_slices, reach, flip_axes = (
            self.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
        )
        training_cases, validation_cases = self.get_tr_and_val_datasets()
        labels, patch_size = self.label_manager, tuple(self.configuration_manager.patch_size)
        regions = None
        if labels.has_regions:
            ignored = [labels.ignore_label] if labels.has_ignore_label else []
            regions = [np.atleast_1d(region).tolist() for region in [*labels.foreground_regions, *ignored]]
        targets = TargetFormat(regions=regions, scales=self._get_deep_supervision_scales())
        plain = PatchSampler(
            dataset=validation_cases,
            patch_size=patch_size,
            reach=patch_size,
            annotated=(-1, *labels.all_labels) if labels.has_ignore_label else None,
            pin_memory=self.device.type == "cuda",
        )
        augmented = replace(plain, dataset=training_cases, thick_slices=thick_slices)
        if self.recipe.rotate_and_scale:
            augmented = replace(augmented, reach=tuple(reach), rotation=rotation)

        anywhere = round(self.batch_size * (1 - self.oversample_foreground_percent))
        seed = secrets.randbits(31) if self.settings.seed is None else self.settings.seed
        shared: dict[str, Any] = {
            "foreground": [slot >= anywhere for slot in range(self.batch_size)],
            "device": self.device,
            "threads": get_allowed_n_proc_DA(),
            "seed": (seed, self.local_rank),
            "first": self.progress.steps,
        }
        training = PatchLoader(
            augmented,
            targets,
            intensity=self.recipe.intensity,
            masked_channels=np.flatnonzero(self.configuration_manager.use_mask_for_norm).tolist(),
            flip_axes=flip_axes,
            **shared,
        )
        return training, PatchLoader(plain, targets, **shared)

    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        # Eagerly, as nnUNetv2_predict runs it, and with no third compile.
        with torch.compiler.set_stance("force_eager"):
            super().perform_actual_validation(save_probabilities)


class _AtFullSize(nn.Module):
    """nnU-Net's loss, for an output that may be coarser than its target."""

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        z, y, x = size = target.shape[2:]
        # The last cell may reach past the patch: enlarge by the stride, a power of two, and crop.
        covered = tuple(
            cells << ((side - 1) // cells).bit_length()
            for cells, side in zip(logits.shape[2:], size, strict=True)
        )
        return self.loss(resize(logits, covered)[..., :z, :y, :x], target)
