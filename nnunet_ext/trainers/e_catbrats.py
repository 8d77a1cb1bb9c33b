"""E-CATBraTS, the ablations in its tables 1, 2 and 5, and its predecessor.

MONAI takes seconds to import, so the networks are imported when they are built.
"""

from dataclasses import replace
from functools import partial

from nnunet_ext.networks.base import SegmentationNetwork
from nnunet_ext.trainers.fast import FastTrainer, NetworkSpec
from nnunet_ext.training.intensity import SCALE_BY_A_TENTH, SHIFT_BY_A_TENTH
from nnunet_ext.training.losses import DiceLoss
from nnunet_ext.training.recipes import Recipe
from nnunet_ext.training.schedule import cosine
lazy from nnunet_ext.networks.e_catbrats import ECATBraTS
lazy from nnunet_ext.networks.e_catbrats.encoder_blocks import CATBlock, ResidualAttentionBlock


class ECATBraTSTrainer(FastTrainer):
    """E-CATBraTS (El Badaoui et al., 2025) with its loss, optimiser and schedule."""

    groups = 4
    attention = True
    residual = False
    default_recipe = Recipe(optimiser="adamw", learning_rate=5e-5, weight_decay=1e-5, decay=cosine)
    paper_recipe = replace(
        default_recipe,
        rotate_and_scale=False,
        intensity=((1.0, SCALE_BY_A_TENTH), (1.0, SHIFT_BY_A_TENTH)),
        patch_size=(96, 128, 128),
    )

    @classmethod
    def make_network(cls, spec: NetworkSpec) -> SegmentationNetwork:
        return ECATBraTS(
            spec.inputs,
            spec.outputs,
            width=spec.settings.swin_width,
            groups=cls.groups,
            block=ResidualAttentionBlock if cls.residual else partial(CATBlock, attention=cls.attention),
            checkpointing=spec.settings.checkpointing,
        )

    def make_loss(self) -> DiceLoss | None:
        return DiceLoss(regions=self.label_manager.has_regions, ignore_label=self.label_manager.ignore_label)


class ECATBraTSTrainer_groups2(ECATBraTSTrainer):
    """E-CATBraTS with two shuffle groups instead of four (tables 1 and 2)."""

    groups = 2


class ECATBraTSTrainer_noAttention(ECATBraTSTrainer):
    """E-CATBraTS without channel attention (table 5)."""

    attention = False


class ECATBraTSTrainer_noShuffle(ECATBraTSTrainer):
    """E-CATBraTS without the channel shuffle (table 5)."""

    groups = 1


class ECATBraTSTrainer_noShuffleNoAttention(ECATBraTSTrainer):
    """E-CATBraTS with neither the shuffle nor channel attention (table 5)."""

    groups = 1
    attention = False


class CATBraTSTrainer(ECATBraTSTrainer):
    """A reconstruction of 3D CATBraTS, E-CATBraTS's predecessor."""

    groups = 1
    residual = True
