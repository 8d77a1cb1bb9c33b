"""From a preprocessed scan to one network's logits, tile by tile.

`accurate` is nnU-Net's sliding window, batched. `fast` looks at each voxel once, in windows that do not
overlap, and then runs only those of nnU-Net's tiles that matter most where it has found a tumour.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from acvl_utils.cropping_and_padding.padding import pad_nd_image
from nnunetv2.inference.sliding_window_prediction import compute_gaussian, compute_steps_for_sliding_window
from torch import Tensor, nn

from dataset_conversion.errors import InputError
from nnunet_ext.training.failures import lacks_memory

PRESETS = ("fast", "accurate")

Box = tuple[slice, ...]
Axes = tuple[int, ...]

_CHANNELS = slice(None)
_STEP = 0.5  # nnU-Net's
_VOXELS_PER_BATCH = {"cpu": 4 * 64**3, "cuda": 2 * 128**3}  # on CUDA, what nnU-Net trains on
_LONGEST_WINDOW = 1.5  # patches
_MOST_REFINED = 1.5  # image volumes
_REFINED_SHARE = 0.9  # of the weight that nnU-Net's tiles put on the tumour
_WINDOW_WEIGHT = 0.1  # beside that of the tiles which a window stands in for
_CERTAIN = 10.0  # a logit


@dataclass(frozen=True)
class Tiler:
    """One fold's network.

    Attributes:
        patch: The size that it was trained on, with two sides for a 2D network.
        multiple: What the sides of its input must be multiples of, or None if it takes only `patch`.
        mirror_axes: Those of the patch, along which it may be shown mirrored.
        frugal: Whether `device` holds only one box at a time, and the image and the sums stay on the CPU.
    """

    network: nn.Module
    patch: tuple[int, ...]
    multiple: tuple[int, ...] | None
    outputs: int
    has_regions: bool
    mirror_axes: Axes
    device: torch.device
    frugal: bool = False

    def predict(self, image: Tensor, tissue: Tensor, preset: str) -> Tensor:
        """Logits on the CPU for `image` (channels, z, y, x), of which `tissue` marks the non-zero voxels.

        If memory runs out it tries again frugally, and then without windows, which are larger than a patch.
        """
        try:
            return self._predict(image, tissue, preset)
        except (MemoryError, RuntimeError) as error:
            has_windows = preset == "fast" and self.multiple is not None
            if not lacks_memory(error) or (self.frugal and not has_windows):
                raise
        # Only out here has the error let go of the failed attempt's tensors.
        torch.cuda.empty_cache()
        smaller = replace(self, multiple=None) if self.frugal else replace(self, frugal=True)
        return smaller.predict(image, tissue, preset)

    @torch.inference_mode()
    def _predict(self, image: Tensor, tissue: Tensor, preset: str) -> Tensor:
        image, tissue = image.to(self._home), tissue.to(self._home)
        logits = self._accurate(image) if preset == "accurate" else self._fast(image, tissue)
        if not logits.sum().isfinite():
            raise InputError(
                "The network's output is not finite. Its weights are damaged: use another model."
            )
        return logits.cpu()

    def _accurate(self, image: Tensor) -> Tensor:
        padded, inner = _padded(image, self._tile)
        total, weight = self._blend(padded, list(itertools.product(self._grid(padded), self._mirrorings)))
        return total.div_(weight)[inner]

    def _fast(self, image: Tensor, tissue: Tensor) -> Tensor:
        padded, inner = _padded(image, self._tile)
        tissue = _padded(tissue[None], self._tile)[0][0]
        tiles = self._grid(padded)
        if self.multiple is None or len(tiles) == 1:
            total, weight = self._blend(padded, [(tile, ()) for tile in tiles if tissue[tile].any()])
            logits = total.div_(weight)
        else:
            logits = self._refine(padded, tiles, self._survey(padded, tissue, self.multiple), tissue)
        background = logits.new_full((self.outputs, 1, 1, 1), -_CERTAIN)
        if not self.has_regions:
            background[0] = 0
        return torch.where(tissue, logits, background)[inner]

    def _survey(self, image: Tensor, tissue: Tensor, multiple: Sequence[int]) -> Tensor:
        """Logits from the fewest windows that cover the image."""
        cells = [math.ceil(side / step) for side, step in zip(tissue.shape, multiple, strict=True)]
        spans = []
        for count, step, side in zip(cells, multiple, self.patch, strict=True):
            parts = math.ceil(count / max(1, int(_LONGEST_WINDOW * side / step)))
            edges = [count * part // parts * step for part in range(parts + 1)]
            spans.append([slice(*pair) for pair in itertools.pairwise(edges)])
        size = np.multiply(cells, multiple).tolist()
        (image, inner), filled = _padded(image, size), _padded(tissue[None], size)[0][0]
        logits = image.new_zeros((self.outputs, *size))
        windows = [(window, ()) for window in itertools.product(*spans) if filled[window].any()]
        for window, values in self._passes(image, windows):
            logits[(_CHANNELS, *window)] = values
        return logits[inner]

    def _refine(self, image: Tensor, tiles: Sequence[Box], survey: Tensor, tissue: Tensor) -> Tensor:
        """Blend in the tiles that weigh most on the survey's tumour."""
        gaussian, planned = self._gaussian, image.new_zeros(tissue.shape)
        for tile in tiles:
            planned[tile] += gaussian
        found = survey.amax(0) > 0 if self.has_regions else survey[1:].amax(0) > survey[0]
        stake = (found & tissue) / planned
        shares = torch.stack([(stake[tile] * gaussian).sum() for tile in tiles]).cpu().numpy()
        order = np.argsort(-shares, kind="stable")
        before = np.cumsum(shares[order]) - shares[order]
        most = int(_MOST_REFINED * tissue.numel() / gaussian.numel())
        chosen = order[before < _REFINED_SHARE * shares.sum()][:most]
        # Overlapping tiles that are each mirrored differently give some of what mirrored passes do, for free.
        passes = list(zip((tiles[index] for index in chosen), itertools.cycle(self._mirrorings[::-1])))
        total, weight = self._blend(image, passes)
        rest = planned.sub_(weight).clamp_min_(0).mul_(_WINDOW_WEIGHT)
        return total.addcmul_(survey, rest).div_(weight.add_(rest))

    def _blend(self, image: Tensor, passes: Sequence[tuple[Box, Axes]]) -> tuple[Tensor, Tensor]:
        """The weighted sum of the tiles' logits, and the sum of the weights."""
        total, weight = image.new_zeros((self.outputs, *image.shape[1:])), image.new_zeros(image.shape[1:])
        gaussian = self._gaussian
        for tile, logits in self._passes(image, passes):
            total[(_CHANNELS, *tile)].addcmul_(logits, gaussian)
            weight[tile] += gaussian
        return total, weight

    def _passes(self, image: Tensor, passes: Sequence[tuple[Box, Axes]]) -> Iterator[tuple[Box, Tensor]]:
        """The logits for each box, shown mirrored along its axes. Boxes of one size share batches."""

        def size_of(one: tuple[Box, Axes]) -> list[int]:
            return [side.stop - side.start for side in one[0]]

        for size, group in itertools.groupby(sorted(passes, key=size_of), size_of):
            count = 1 if self.frugal else max(1, _VOXELS_PER_BATCH[self.device.type] // math.prod(size))
            while batch := list(itertools.islice(group, count)):
                inputs = torch.stack([image[(_CHANNELS, *box)].flip(axes) for box, axes in batch])
                inputs = inputs.to(self.device)
                with torch.autocast(self.device.type, enabled=self.device.type == "cuda"):
                    outputs = self.network(inputs) if len(self.patch) == 3 else self.network(inputs[:, :, 0])
                for (box, axes), logits in zip(batch, outputs.to(self._home), strict=True):
                    yield box, logits.float().reshape(self.outputs, *size).flip(axes)

    def _grid(self, image: Tensor) -> list[Box]:
        """nnU-Net's tiles."""
        axes = len(self.patch)
        starts = compute_steps_for_sliding_window(image.shape[-axes:], self.patch, _STEP)
        return [
            tuple(slice(start, start + side) for start, side in zip(corner, self._tile, strict=True))
            for corner in itertools.product(*[range(image.shape[1])][: 3 - axes], *starts)
        ]

    @property
    def _home(self) -> torch.device:
        """Where the image and the sums lie."""
        return torch.device("cpu") if self.frugal else self.device

    @property
    def _tile(self) -> tuple[int, ...]:
        return (1, *self.patch)[-3:]

    @property
    def _gaussian(self) -> Tensor:
        return compute_gaussian(self.patch, dtype=torch.float32, device=self._home).view(self._tile)

    @property
    def _mirrorings(self) -> list[Axes]:
        axes = [axis - len(self.patch) for axis in self.mirror_axes]
        return [chosen for count in range(len(axes) + 1) for chosen in itertools.combinations(axes, count)]


def _padded(image: Tensor, size: Sequence[int]) -> tuple[Tensor, Box]:
    """The image in the middle of at least `size`, and the index that undoes this in every channel."""
    padded, inner = pad_nd_image(image, size, "constant", {"value": 0}, True)
    return padded, (_CHANNELS, *inner[1:])
