"""The MONAI networks that E-CATBraTS is compared with. Each is imported when it is built."""

from nnunet_ext.networks.base import SegmentationNetwork
from nnunet_ext.trainers.e_catbrats import ECATBraTSTrainer
from nnunet_ext.trainers.fast import NetworkSpec
from nnunet_ext.training.losses import DiceLoss
from nnunet_ext.training.recipes import Recipe
from nnunet_ext.training.schedule import cosine
lazy from nnunet_ext.networks.comparators import UNETR, SegResNet, SwinUNETR


class _ComparatorTrainer(ECATBraTSTrainer):
    """AdamW with nnU-Net's loss; `--recipe paper` trains them as the E-CATBraTS paper did."""

    default_recipe = Recipe(optimiser="adamw", learning_rate=2e-4, weight_decay=1e-5, decay=cosine)

    def make_loss(self) -> DiceLoss | None:
        return super().make_loss() if self.settings.recipe == "paper" else None


class SegResNetTrainer(_ComparatorTrainer):
    """MONAI's SegResNet with AdamW."""

    @classmethod
    def make_network(cls, spec: NetworkSpec) -> SegmentationNetwork:
        return SegResNet(spec.inputs, spec.outputs)


class UNETRTrainer(_ComparatorTrainer):
    """MONAI's UNETR with AdamW."""

    default_recipe = Recipe(optimiser="adamw", learning_rate=1e-4, weight_decay=1e-5, decay=cosine)

    @classmethod
    def make_network(cls, spec: NetworkSpec) -> SegmentationNetwork:
        return UNETR(spec.inputs, spec.outputs, tuple(spec.configuration.patch_size))


class SwinUNETRTrainer(_ComparatorTrainer):
    """MONAI's SwinUNETR with AdamW."""

    @classmethod
    def make_network(cls, spec: NetworkSpec) -> SegmentationNetwork:
        settings = spec.settings
        return SwinUNETR(
            spec.inputs, spec.outputs, width=settings.swin_width, checkpointing=settings.checkpointing
        )
