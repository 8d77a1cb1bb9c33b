"""TACA-RNet and the ablations in its tables 3 to 5."""

from dataclasses import replace

from nnunet_ext.networks.taca_rnet import TacaRNet, Variant
from nnunet_ext.trainers.fast import FastTrainer, NetworkSpec
from nnunet_ext.training.geometry import slice_normals
from nnunet_ext.training.intensity import SHIFT_BY_A_TENTH
from nnunet_ext.training.losses import DiceLoss
from nnunet_ext.training.recipes import Recipe


class TacaRNetTrainer(FastTrainer):
    """TACA-RNet (Kim et al., 2024) with its loss and optimiser."""

    variant = Variant()
    default_recipe = Recipe(optimiser="adamw", learning_rate=1e-3, weight_decay=1e-2)
    paper_recipe = replace(
        default_recipe,
        rotate_and_scale=False,
        intensity=((1.0, SHIFT_BY_A_TENTH),),
        foreground_share=0.0,
        patch_size=(128, 128, 128),
        batch_size=16,
        passes=500,
    )

    @classmethod
    def make_network(cls, spec: NetworkSpec) -> TacaRNet:
        normals = slice_normals(spec.plans.plans)
        return TacaRNet(
            spec.inputs, spec.outputs, widths=spec.settings.widths, normals=normals, variant=cls.variant
        )

    def output_weights(self) -> tuple[float, ...]:
        return self.variant.output_weights

    def make_loss(self) -> DiceLoss:
        return DiceLoss(
            regions=self.label_manager.has_regions,
            ignore_label=self.label_manager.ignore_label,
            squared=True,
            cross_entropy=True,
            weights=self.output_weights(),
        )


class TacaRNetTrainer_axial(TacaRNetTrainer):
    """TACA-RNet with only the axial in-plane branch of TACR (table 3)."""

    variant = Variant(planes=("axial",))


class TacaRNetTrainer_coronal(TacaRNetTrainer):
    """TACA-RNet with only the coronal in-plane branch of TACR (table 3)."""

    variant = Variant(planes=("coronal",))


class TacaRNetTrainer_sagittal(TacaRNetTrainer):
    """TACA-RNet with only the sagittal in-plane branch of TACR (table 3)."""

    variant = Variant(planes=("sagittal",))


class TacaRNetTrainer_noASPP(TacaRNetTrainer):
    """TACA-RNet without the ASPP half of MSCF (table 5)."""

    variant = Variant(aspp=False)


class TacaRNetTrainer_noCFP(TacaRNetTrainer):
    """TACA-RNet without the CFP half of MSCF (table 5)."""

    variant = Variant(cfp=False)


class TacaRNetTrainer_noARA(TacaRNetTrainer):
    """TACA-RNet without axis reverse attention (table 4)."""

    variant = Variant(ara=False)


class TacaRNetTrainer_noMSCF(TacaRNetTrainer):
    """TACA-RNet without MSCF (table 4)."""

    variant = Variant(aspp=False, cfp=False)


class TacaRNetTrainer_onlyTACR(TacaRNetTrainer):
    """TACA-RNet's encoder, TACR and partial decoder alone (table 4)."""

    variant = Variant(aspp=False, cfp=False, ara=False)


class TacaRNetTrainer_onlyPD(TacaRNetTrainer):
    """TACA-RNet's encoder and partial decoder alone (table 4)."""

    variant = Variant(planes=(), aspp=False, cfp=False, ara=False)
