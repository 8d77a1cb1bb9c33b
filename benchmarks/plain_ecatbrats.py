"""E-CATBraTS as one would write it from MONAI's blocks: the reference for both its results and its speed."""

import torch
from monai.losses import DiceLoss
from monai.networks.blocks import ChannelSELayer, UnetrUpBlock
from monai.networks.nets.swin_unetr import SwinTransformer
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from torch import nn


def _cat_block(inputs, outputs):
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, 3, padding=1),
        nn.BatchNorm3d(outputs),
        ChannelSELayer(3, outputs),
        nn.LeakyReLU(),
    )


class PlainECATBraTS(nn.Module):
    def __init__(self, inputs=4, outputs=3, width=48):
        super().__init__()
        self.swin = SwinTransformer(inputs, width, (7, 7, 7), (2, 2, 2), (2, 2, 2, 2), (3, 6, 12, 24))
        self.image_block = _cat_block(inputs, width)
        self.blocks = nn.ModuleList(_cat_block(width * n, width * n) for n in (1, 2, 4, 8, 16))
        self.decoders = nn.ModuleList(
            UnetrUpBlock(3, width * deep, width * skip, 3, 2, "instance", res_block=True)
            for deep, skip in ((16, 8), (8, 4), (4, 2), (2, 1), (1, 1))
        )
        self.head = nn.Conv3d(width, outputs, 1)

    def forward(self, image):
        skips = [self.image_block(image)]
        for block, hidden in zip(self.blocks, self.swin(image), strict=True):
            skips.append(block(hidden.unflatten(1, (4, -1)).transpose(1, 2).flatten(1, 2)))
        x = skips.pop()
        for decoder in self.decoders:
            x = decoder(x, skips.pop())
        return self.head(x)

    def copy_weights(self, fast):
        """The two networks list the same parameters and buffers in the same order."""
        with torch.no_grad():
            for tensors in (nn.Module.parameters, nn.Module.buffers):
                for mine, theirs in zip(tensors(self), tensors(fast), strict=True):
                    mine.copy_(theirs)
        return self


class PlainECATBraTSTrainer(nnUNetTrainer):
    """The plain network in nnU-Net's own step, with MONAI's Dice loss and torch's AdamW."""

    @staticmethod
    def build_network_architecture(plans_manager, configuration_manager, inputs, outputs, deep_supervision):
        return PlainECATBraTS(inputs, outputs)

    def _build_loss(self):
        dice = torch.compile(DiceLoss(sigmoid=True), disable=not self._do_i_compile())
        return lambda logits, targets: dice(logits, targets[0].float())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.network.parameters(), 5e-5, weight_decay=1e-5), None
