"""Random changes of intensity, made in place on one (channels, z, y, x) patch on any device.

They are nnU-Net's, with every random number drawn on the host so that a GPU is never waited for.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Context:
    """A patch's own random numbers, and whether its slices are too thick to be resampled across."""

    rng: np.random.Generator
    thick_slices: bool = False


IntensityChange = Callable[[Tensor, Context], None]


def add_noise(image: Tensor, context: Context) -> None:
    generator = torch.Generator(image.device).manual_seed(int(context.rng.integers(2**63)))
    image.add_(torch.empty_like(image).normal_(generator=generator), alpha=context.rng.uniform(0, 0.1))


def blur(image: Tensor, context: Context) -> None:
    for channel in _half_of(image, context):
        blurred = channel
        for _ in range(3):  # blur the first axis, which then becomes the last
            sigma = context.rng.uniform(0.5, 1)
            radius = int(3 * sigma + 0.25)
            kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
            side = len(blurred)
            taps = np.lib.stride_tricks.sliding_window_view(
                np.pad(np.arange(side), radius, "reflect"), len(kernel)
            )
            matrix = np.zeros((side, side), np.float32)
            np.add.at(matrix, (taps, np.arange(side)[:, None]), kernel / kernel.sum())
            blurred = torch.tensordot(blurred, to_device(matrix, image.device), dims=([0], [0]))
        channel.copy_(blurred)


def change_brightness(image: Tensor, context: Context) -> None:
    for channel in image:
        channel.mul_(_either_side_of_one(context, 0.75, 1.25))


def change_contrast(image: Tensor, context: Context) -> None:
    for channel in image:
        mean, (low, high) = channel.mean(), channel.aminmax()
        channel.sub_(mean).mul_(_either_side_of_one(context, 0.75, 1.25)).add_(mean).clamp_(low, high)


def lower_resolution(image: Tensor, context: Context) -> None:
    for channel in _half_of(image, context):
        scale = context.rng.uniform(0.5, 1)
        size = [round(side * scale) for side in channel.shape]
        if context.thick_slices:
            size[0] = len(channel)
        coarse = F.interpolate(channel[None, None], size, mode="nearest-exact")
        channel.copy_(F.interpolate(coarse, channel.shape, mode="trilinear")[0, 0])


def change_gamma(image: Tensor, context: Context, *, inverted: bool = False) -> None:
    """Bend the intensities, keeping each channel's mean and deviation."""
    for channel in image:
        mean, deviation = _moments(channel)
        low, high = channel.aminmax()
        start, span = (
            (high, -(high - low).clamp_min(1e-7)) if inverted else (low, (high - low).clamp_min(1e-7))
        )
        gamma = _either_side_of_one(context, 0.7, 1.5)
        channel.sub_(start).div_(span).clamp_min_(1e-20).log_().mul_(gamma).exp_()  # thrice as fast as `pow_`
        bent_mean, bent_deviation = _moments(channel)
        factor = deviation / bent_deviation.clamp_min(1e-7)
        channel.sub_(bent_mean).mul_(-factor if inverted else factor).add_(mean)


def scale_by_a_tenth(image: Tensor, context: Context) -> None:
    image.mul_(context.rng.uniform(0.9, 1.1))


def shift_by_a_tenth(image: Tensor, context: Context) -> None:
    image.add_(context.rng.uniform(-0.1, 0.1))


def scale_and_shift_each(image: Tensor, context: Context) -> None:
    """After normalising, a tissue's level still depends on the scanner and on the tumour's size."""
    for channel in image:
        channel.mul_(context.rng.uniform(0.75, 1.3)).add_(context.rng.uniform(-0.3, 0.3))


NNUNET_INTENSITY: tuple[tuple[float, IntensityChange], ...] = (
    (0.1, add_noise),
    (0.2, blur),
    (0.15, change_brightness),
    (0.15, change_contrast),
    (0.25, lower_resolution),
    (0.1, partial(change_gamma, inverted=True)),
    (0.3, change_gamma),
)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy from pinned memory, since any other copy waits for the GPU to finish its queue."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def _half_of(image: Tensor, context: Context) -> list[Tensor]:
    return [channel for channel in image if context.rng.random() < 0.5]


def _either_side_of_one(context: Context, low: float, high: float) -> float:
    return context.rng.uniform(*((low, 1) if context.rng.random() < 0.5 else (1, high)))


def _moments(channel: Tensor) -> tuple[Tensor, Tensor]:
    mean = channel.mean()  # on the CPU, Tensor.std takes ten times as long as these passes
    return mean, (channel - mean).square_().mean().sqrt()
