"""Which floating-point type a network computes in."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal

import torch

Precision = Literal["auto", "bf16", "fp16", "fp32"]

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}

# oneDNN also accepts bf16 on processors where it has to emulate it, which is slower than fp32.
_CPU_HAS_BF16 = (
    torch.backends.mkldnn.is_available()
    and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    and torch.cpu._is_avx512_bf16_supported()
)


def compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """The type that `precision` means on `device`.

    `auto` is bf16 where the hardware has it, else fp16 on CUDA and fp32 elsewhere. A type that the device
    lacks gives way to that choice too, so that a model trained on one machine predicts on any other.
    """
    if device.type == "cuda":
        available = ["bf16", "fp16"] if torch.cuda.get_device_capability(device)[0] >= 8 else ["fp16"]
    else:
        available = ["bf16"] if device.type == "cpu" and _CPU_HAS_BF16 else []
    available.append("fp32")
    return _DTYPES[precision if precision in available else available[0]]


def computing_in(dtype: torch.dtype, device: torch.device) -> AbstractContextManager[object]:
    """Autocast to `dtype`, or switch it off for fp32, whatever the caller had set."""
    if device.type not in ("cpu", "cuda"):
        return nullcontext()
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype=dtype)
