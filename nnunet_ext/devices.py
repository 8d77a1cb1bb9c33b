"""What this machine can compute on."""


def gpu_count() -> int:
    """How many GPUs torch can use. With too old a driver, it lists some that it cannot."""
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0
