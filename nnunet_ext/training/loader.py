"""Batches for training: threads read the crops, and the training device augments them."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import blosc2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nnunet_ext.training.intensity import Context, IntensityChange, change_intensities
from nnunet_ext.training.sampling import Crop, PatchSampler
from nnunet_ext.training.spatial import make_patch


@dataclass(frozen=True, kw_only=True)
class TargetFormat:
    """What nnU-Net's losses and validation step expect of a batch's targets.

    Attributes:
        regions: The labels of each target channel. None for one channel of plain labels.
        scales: The size of each target in the list, relative to the patch.
    """

    regions: Sequence[Sequence[int]] | None
    scales: Sequence[Sequence[float]]

    def targets(self, labels: Tensor) -> list[Tensor]:
        """From (batch, 1, z, y, x) labels."""
        sizes = [
            tuple(round(n * s) for n, s in zip(labels.shape[2:], scale, strict=True)) for scale in self.scales
        ]
        by_size = {size: self._target(labels, size) for size in set(sizes)}
        return [by_size[size] for size in sizes]

    def _target(self, labels: Tensor, size: tuple[int, ...]) -> Tensor:
        if size != labels.shape[2:]:
            labels = F.interpolate(labels.float(), size, mode="nearest-exact").to(labels.dtype)
        labels = labels.clamp_min(0)
        if self.regions is None:
            return labels.short()
        target = labels.new_zeros(len(labels), len(self.regions), *size, dtype=torch.bool)
        for value in set().union(*self.regions):
            has_value = labels == value
            for channel, region in zip(target.split(1, dim=1), self.regions, strict=True):
                if value in region:
                    channel |= has_value
        return target


class PatchLoader:
    """An endless iterator of `{"data": ..., "target": [...]}` on `device`.

    A batch depends only on `seed` and its number, never on the threads' timing.

    Args:
        foreground: For each patch of a batch, whether it is centred on a labelled voxel.
        intensity: The changes of intensity, each with its probability.
        masked_channels: The channels that are set to 0 again outside the scanned region.
        flip_axes: The axes that are flipped half of the time.
        first: The number of the first batch.
    """

    def __init__(
        self,
        sampler: PatchSampler,
        target_format: TargetFormat,
        *,
        foreground: Sequence[bool],
        intensity: Sequence[tuple[float, IntensityChange]] = (),
        masked_channels: Sequence[int] = (),
        flip_axes: Sequence[int] = (),
        device: torch.device,
        threads: int,
        seed: Sequence[int],
        first: int = 0,
    ) -> None:
        blosc2.set_releasegil(True)
        self.sampler, self.target_format, self.device = sampler, target_format, device
        self.foreground, self.intensity, self.flip_axes = foreground, intensity, flip_axes
        self.masked_channels = masked_channels
        self._draws = ((seed, batch, slot) for batch in count(first) for slot in range(len(foreground)))
        self._pool = ThreadPoolExecutor(max(1, threads))
        # On the CPU, reading ahead would only take cores from the network.
        self._ahead = 0 if device.type == "cpu" else max(threads, len(foreground))
        self._pending: deque[Future[tuple[Crop, np.random.Generator]]] = deque()

    def __iter__(self) -> PatchLoader:
        return self

    def __next__(self) -> dict[str, Any]:
        while len(self._pending) < len(self.foreground) + self._ahead:
            self._pending.append(self._pool.submit(self._read, *next(self._draws)))
        drawn = [self._pending.popleft().result() for _ in self.foreground]
        patches = [self._place(crop, rng) for crop, rng in drawn]
        images, labels = (torch.stack(column) for column in zip(*patches, strict=True))
        contexts = [Context(rng, images.shape[1], self.sampler.thick_slices) for _, rng in drawn]
        change_intensities(images, self.intensity, contexts, together=self.device.type != "cpu")
        if self.masked_channels:
            inside = (labels[:, 0] >= 0).float()
            for channel in self.masked_channels:
                images[:, channel].mul_(inside)
        return {"data": images, "target": self.target_format.targets(labels)}

    def _read(self, seed: Sequence[int], batch: int, slot: int) -> tuple[Crop, np.random.Generator]:
        rng = np.random.default_rng([*seed, batch, slot])
        return self.sampler.draw(rng, foreground=self.foreground[slot]), rng

    def _place(self, crop: Crop, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Rotate, scale and flip. Crops differ in size, so this cannot serve a whole batch at once."""
        image, labels = (tensor.to(self.device, non_blocking=True) for tensor in (crop.image, crop.labels))
        image, labels = make_patch(replace(crop, image=image.float(), labels=labels), self.sampler.patch_size)
        flips = [1 + axis for axis in self.flip_axes if rng.random() < 0.5]
        return (image.flip(flips), labels.flip(flips)) if flips else (image, labels)
