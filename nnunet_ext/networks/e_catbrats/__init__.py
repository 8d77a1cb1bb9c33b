"""E-CATBraTS (El Badaoui, Bonmati Coll, Psarrou, Asaturyan and Villarini, J. Imaging 11(1):8, 2025).

Written from the paper's section 3, on MONAI's Swin backbone and UNETR decoder blocks (Apache-2.0).
"""

from nnunet_ext.networks.e_catbrats.network import ECATBraTS

__all__ = ["ECATBraTS"]
