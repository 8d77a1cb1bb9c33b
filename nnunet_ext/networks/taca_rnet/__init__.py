"""TACA-RNet (Kim, Jo, Lee and Park, Electronics 13(10):1997, 2024), written from the paper.

Section and equation numbers are the paper's. `docs/networks.md` lists what it leaves open.
"""

from nnunet_ext.networks.taca_rnet.network import TacaRNet, Variant
from nnunet_ext.networks.taca_rnet.plus import TacaRNetPlus

__all__ = ["TacaRNet", "TacaRNetPlus", "Variant"]
