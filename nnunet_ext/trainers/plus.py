"""The model that we recommend."""

from nnunet_ext.networks.taca_rnet import TacaRNetPlus
from nnunet_ext.trainers.fast import NetworkSpec
from nnunet_ext.trainers.taca_rnet import TacaRNetTrainer
from nnunet_ext.training.geometry import slice_normals
from nnunet_ext.training.intensity import NNUNET_INTENSITY, SCALE_AND_SHIFT_EACH
from nnunet_ext.training.recipes import Recipe
from nnunet_ext.training.schedule import ease


class TacaRNetPlusTrainer(TacaRNetTrainer):
    """Recommended: a lighter TACA-RNet that predicts at full resolution, trained with Muon."""

    default_recipe = Recipe(
        optimiser="muon",
        learning_rate=6e-3,
        weight_decay=0.1,
        pace=ease,
        intensity=(*NNUNET_INTENSITY, (0.7, SCALE_AND_SHIFT_EACH)),
    )

    @classmethod
    def make_network(cls, spec: NetworkSpec) -> TacaRNetPlus:
        return TacaRNetPlus(
            spec.inputs, spec.outputs, widths=spec.settings.widths, normals=slice_normals(spec.plans.plans)
        )

    def output_weights(self) -> tuple[float, ...]:
        return (1.0, 0.5, 0.5, 0.25, 0.125, 0.25)
