"""nnU-Net's planned network, as a baseline and on the fast path."""

from typing import Any

from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from nnunet_ext.networks.fast_unet import FastUNet
from nnunet_ext.trainers.budgeted import BudgetedTrainer
from nnunet_ext.trainers.fast import FastTrainer, NetworkSpec


class BaselineUNetTrainer(BudgetedTrainer):
    """Stock nnU-Net that honours the budget settings, for fair short comparisons."""


class FastUNetTrainer(FastTrainer):
    """nnU-Net's planned network, loss and optimiser on the fast path."""

    @classmethod
    def make_network(cls, spec: NetworkSpec) -> FastUNet:
        return FastUNet(
            nnUNetTrainer.build_network_architecture(
                spec.plans, spec.configuration, spec.inputs, spec.outputs
            )
        )

    def _get_deep_supervision_scales(self) -> list[list[float]]:
        return nnUNetTrainer._get_deep_supervision_scales(self)

    def _build_loss(self) -> Any:
        return nnUNetTrainer._build_loss(self)
