"""TACA-RNet and E-CATBraTS for stock nnU-Net v2."""

__version__ = "0.1.0"
