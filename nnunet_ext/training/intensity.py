"""Random changes of intensity, made in place on a batch on any device.

They are nnU-Net's, with every random number drawn on the host so that a GPU is never waited for.
"""

from collections.abc import Callable, Sequence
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
    channels: int
    thick_slices: bool = False

    def either_side_of_one(self, low: float, high: float) -> float:
        return self.rng.uniform(*((low, 1) if self.rng.random() < 0.5 else (1, high)))


Drawn = dict[int, Sequence[float]]  # the numbers of each channel that changes


@dataclass(frozen=True)
class IntensityChange:
    """`apply` changes (volumes, z, y, x), given one row of the numbers from `draw` for each volume."""

    draw: Callable[[Context], Drawn]
    apply: Callable[[Tensor, np.ndarray], None]


def change_intensities(
    images: Tensor,
    changes: Sequence[tuple[float, IntensityChange]],
    contexts: Sequence[Context],
    *,
    together: bool,
) -> None:
    """Make each change, with its probability, to each patch of (patches, channels, z, y, x).

    With `together`, one call serves all the volumes that drew a change, which spares a GPU launches.
    Without, each volume has its own, and stays in a processor's cache meanwhile.
    """
    volumes = images.view(-1, *images.shape[2:])
    for probability, change in changes:
        drawn = {
            patch * context.channels + channel: numbers
            for patch, context in enumerate(contexts)
            if context.rng.random() < probability
            for channel, numbers in change.draw(context).items()
        }
        if not together:
            for index, numbers in drawn.items():
                change.apply(volumes[index, None], np.array([numbers]))
        elif drawn:
            indices = to_device(np.array(list(drawn)), images.device)
            chosen = volumes.index_select(0, indices)
            change.apply(chosen, np.array(list(drawn.values())))
            volumes.index_copy_(0, indices, chosen)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy from pinned memory, since any other copy waits for the GPU to finish its queue."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def _each(draw: Callable[[Context], Sequence[float]]) -> Callable[[Context], Drawn]:
    return lambda context: {channel: draw(context) for channel in range(context.channels)}


def _half(draw: Callable[[Context], Sequence[float]]) -> Callable[[Context], Drawn]:
    return lambda context: {
        channel: draw(context) for channel in range(context.channels) if context.rng.random() < 0.5
    }


def _all_alike(low: float, high: float) -> Callable[[Context], Drawn]:
    return lambda context: dict.fromkeys(range(context.channels), (context.rng.uniform(low, high),))


def _draw_noise(context: Context) -> Drawn:
    deviation = context.rng.uniform(0, 0.1)
    return {channel: (deviation, float(context.rng.integers(2**53))) for channel in range(context.channels)}


def _draw_resolution(context: Context) -> Sequence[float]:
    scale = context.rng.uniform(0.5, 1)
    return (1 if context.thick_slices else scale, scale, scale)


def _add_noise(volumes: Tensor, numbers: np.ndarray) -> None:
    generator = torch.Generator(volumes.device).manual_seed(int(numbers[0, 1]))
    volumes.addcmul_(torch.empty_like(volumes).normal_(generator=generator), _columns(numbers, volumes)[0])


def _scale(volumes: Tensor, numbers: np.ndarray) -> None:
    volumes.mul_(_columns(numbers, volumes)[0])


def _shift(volumes: Tensor, numbers: np.ndarray) -> None:
    volumes.add_(_columns(numbers, volumes)[0])


def _scale_and_shift(volumes: Tensor, numbers: np.ndarray) -> None:
    factor, offset = _columns(numbers, volumes)
    volumes.mul_(factor).add_(offset)


def _change_contrast(volumes: Tensor, numbers: np.ndarray) -> None:
    mean, (low, high) = _mean(volumes), _extremes(volumes)
    volumes.sub_(mean).mul_(_columns(numbers, volumes)[0]).add_(mean).clamp_(low, high)


def _change_gamma(volumes: Tensor, numbers: np.ndarray, *, inverted: bool = False) -> None:
    """Bend the intensities, keeping each volume's mean and deviation."""
    (mean, deviation), (low, high) = _moments(volumes), _extremes(volumes)
    span, gamma = (high - low).clamp_min(1e-7), _columns(numbers, volumes)[0]
    volumes.sub_(high if inverted else low).div_(-span if inverted else span)
    volumes.clamp_min_(1e-20).log_().mul_(gamma).exp_()  # thrice as fast as `pow_`
    bent_mean, bent_deviation = _moments(volumes)
    factor = deviation / bent_deviation.clamp_min(1e-7)
    volumes.sub_(bent_mean).mul_(-factor if inverted else factor).add_(mean)


def _filter(matrix: Callable[[int, float], np.ndarray], volumes: Tensor, numbers: np.ndarray) -> None:
    """Multiply each axis by a (side, side) matrix, made from the volume's number for that axis."""
    result = volumes
    for side, column in zip(volumes.shape[:0:-1], numbers.T[::-1], strict=True):
        matrices = np.stack([matrix(side, number).T for number in column])
        result = _banded_product(matrices, result.view(len(volumes), -1, side).mT)  # the last axis goes first
    volumes.copy_(result.view_as(volumes))


def _banded_product(matrices: np.ndarray, right: Tensor) -> Tensor:
    """`matrices @ right`. A processor skips the zeros far from the diagonal; a GPU prefers one launch."""
    left, product = to_device(matrices, right.device), right.new_empty(right.shape)
    height = 32 if right.is_cpu else matrices.shape[1]
    for start in range(0, matrices.shape[1], height):
        rows = slice(start, start + height)
        used = np.flatnonzero(matrices[:, rows].any((0, 1)))
        band = slice(used[0], used[-1] + 1)
        torch.bmm(left[:, rows, band], right[:, band], out=product[:, rows])
    return product


def _blurring(side: int, sigma: float) -> np.ndarray:
    radius = int(3 * sigma + 0.25)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    taps = np.lib.stride_tricks.sliding_window_view(np.pad(np.arange(side), radius, "reflect"), len(kernel))
    matrix = np.zeros((side, side), np.float32)
    np.add.at(matrix, (taps, np.arange(side)[:, None]), kernel / kernel.sum())
    return matrix


def _coarsening(side: int, scale: float) -> np.ndarray:
    coarse = F.interpolate(torch.eye(side)[None], max(1, round(side * scale)), mode="nearest-exact")
    return F.interpolate(coarse, side, mode="linear")[0].numpy()


def _columns(numbers: np.ndarray, volumes: Tensor) -> Tensor:
    """Each column as (volumes, 1, 1, 1), on their device."""
    return to_device(np.ascontiguousarray(numbers.T, np.float32), volumes.device)[..., None, None, None]


def _mean(volumes: Tensor) -> Tensor:
    return volumes.mean((1, 2, 3), keepdim=True)


def _extremes(volumes: Tensor) -> tuple[Tensor, Tensor]:
    return volumes.amin((1, 2, 3), keepdim=True), volumes.amax((1, 2, 3), keepdim=True)


def _moments(volumes: Tensor) -> tuple[Tensor, Tensor]:
    mean = _mean(volumes)  # on the CPU, Tensor.std takes ten times as long as these passes
    return mean, _mean((volumes - mean).square_()).sqrt()


_SIGMAS = _half(lambda context: [context.rng.uniform(0.5, 1) for _ in range(3)])
_FACTORS = _each(lambda context: [context.either_side_of_one(0.75, 1.25)])
_GAMMAS = _each(lambda context: [context.either_side_of_one(0.7, 1.5)])

NNUNET_INTENSITY: tuple[tuple[float, IntensityChange], ...] = (
    (0.1, IntensityChange(_draw_noise, _add_noise)),
    (0.2, IntensityChange(_SIGMAS, partial(_filter, _blurring))),
    (0.15, IntensityChange(_FACTORS, _scale)),
    (0.15, IntensityChange(_FACTORS, _change_contrast)),
    (0.25, IntensityChange(_half(_draw_resolution), partial(_filter, _coarsening))),
    (0.1, IntensityChange(_GAMMAS, partial(_change_gamma, inverted=True))),
    (0.3, IntensityChange(_GAMMAS, _change_gamma)),
)
SCALE_BY_A_TENTH = IntensityChange(_all_alike(0.9, 1.1), _scale)
SHIFT_BY_A_TENTH = IntensityChange(_all_alike(-0.1, 0.1), _shift)
# After normalising, a tissue's level still depends on the scanner and on the tumour's size.
SCALE_AND_SHIFT_EACH = IntensityChange(
    _each(lambda context: (context.rng.uniform(0.75, 1.3), context.rng.uniform(-0.3, 0.3))), _scale_and_shift
)
