"""Whether `torch.compile` can help, where nnU-Net would use it."""

import os
import shutil

from torch import nn
from torch.utils._triton import has_triton


def reason_not_to_compile(network: nn.Module, ranks: int) -> str | None:
    if not has_triton():
        return "Triton is missing, or does not support this GPU"
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "Triton finds no C compiler"
    if ranks > 1 and any(isinstance(layer, nn.BatchNorm3d | nn.SyncBatchNorm) for layer in network.modules()):
        return "batch norm across GPUs would break the graph at every layer"
    return None
