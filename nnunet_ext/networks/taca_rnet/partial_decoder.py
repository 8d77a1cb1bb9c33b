"""The partial decoder (3.3)."""

import torch
from torch import Tensor, nn

from nnunet_ext.networks.base import output_layers
from nnunet_ext.networks.precision import computing_in
from nnunet_ext.networks.taca_rnet.layers import WIDTH, up


class PartialDecoder(nn.Module):
    """Equations 3 to 5: the global map P_g, at t_3's size."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.gate_5_to_4 = _conv_up(WIDTH)
        self.gate_4_to_3 = _conv_up(WIDTH)
        self.gate_5_to_3 = _conv_up(WIDTH, times=2)
        self.join_at_4 = _conv_up(WIDTH)
        self.join_at_3 = _conv_up(2 * WIDTH)
        self.head = output_layers(nn.Conv3d(3 * WIDTH, outputs, 1))

    def forward(self, t3: Tensor, t4: Tensor, t5: Tensor) -> Tensor:
        if t3.dtype == torch.float16:  # three factors of 41 already overflow it
            with computing_in(torch.float32, t3.device):
                return self.forward(t3.float(), t4.float(), t5.float())
        c4 = t4 * self.gate_5_to_4(t5)
        c3 = t3 * self.gate_4_to_3(t4) * self.gate_5_to_3(t5)
        integrated = torch.cat([c4, self.join_at_4(t5)], dim=1)
        return self.head(torch.cat([c3, self.join_at_3(integrated)], dim=1))


def _conv_up(channels: int, times: int = 1) -> nn.Sequential:
    """The paper's `Conv(Up(t))`."""
    return nn.Sequential(*up(channels, times), nn.Conv3d(channels, channels, 3, padding=1))
