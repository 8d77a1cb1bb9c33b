"""Checked reading and quick writing of NIfTI files.

SimpleITK says where a file's voxels lie, because nnU-Net reads through it. The voxels themselves are read
here: SimpleITK turns NaN into 0 and accepts a file that is cut off, both without a word.
"""

import math
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import deflate
import numpy as np
import SimpleITK as sitk
from isal import igzip, isal_zlib
from nibabel.nifti1 import Nifti1Header
from nibabel.spatialimages import HeaderDataError

from dataset_conversion.errors import InputError
from dataset_conversion.geometry import Grid, bounding_box
from dataset_conversion.labels import NAME_THE_SCHEME, LabelScheme

MAX_VOXELS = 2**29
"""The most voxels in one file: 812 a side, or 60 times a BraTS scan."""

NIFTI_SUFFIX = re.compile(r"\.nii(\.gz)?$", re.IGNORECASE)
_HEADER_BYTES = 348
_VOXEL_OFFSET = 352
_MAX_EXTRA_BYTES = 2**26  # header extensions, or padding after the voxels
_LABEL_TOLERANCE = 0.01
_DAMAGE: tuple[Any, ...] = (
    EOFError,
    igzip.BadGzipFile,
    isal_zlib.error,
    deflate.DeflateError,
    HeaderDataError,
)


@dataclass(frozen=True, eq=False)
class Volume:
    """An image: its numbers as stored, indexed [z, y, x] or [frame, z, y, x], and its header."""

    path: Path
    header: Nifti1Header
    grid: Grid
    stored: np.ndarray
    slope: float = 1.0
    intercept: float = 0.0
    copyable: bool = False
    """Whether the file at `path` is this very volume as a 3D .nii.gz."""

    @property
    def is_scaled(self) -> bool:
        return (self.slope, self.intercept) != (1.0, 0.0)

    @property
    def voxels(self) -> np.ndarray:
        """The values that the stored numbers stand for."""
        return self.scale(self.stored)

    @cached_property
    def box(self) -> tuple[slice, ...]:
        """Where the stored numbers are not 0."""
        return bounding_box(self.stored)

    def scale(self, stored: np.ndarray) -> np.ndarray:
        if not self.is_scaled:
            return stored
        values = np.multiply(stored, self.slope, dtype=np.float64)
        values += self.intercept
        return values.astype(np.float32)

    def with_voxels(self, voxels: np.ndarray) -> Volume:
        """Other values on the same grid."""
        return Volume(self.path, self.header, self.grid, voxels)

    def frame(self, index: int) -> Volume:
        return replace(self, stored=self.stored[index])


def read_volume(path: Path, *, frames: int = 1) -> Volume:
    """Read a .nii or .nii.gz file, which must be whole, free of NaN, and 3D (or 4D with so many `frames`)."""
    with _opened(path) as stream:
        header = _read_header(stream, path, frames)
        slope, intercept = header.get_slope_inter()
        gzipped = isinstance(stream, igzip.IGzipFile)
        data = _inflate_at_once(path, header) if gzipped else None
        data = data or _read_rest(stream, header, path)
    stored = np.frombuffer(data, header.get_data_dtype())
    stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    if stored.dtype.kind == "f" and not (np.isfinite(stored.min()) and np.isfinite(stored.max())):
        count = np.count_nonzero(~np.isfinite(stored))
        raise InputError(f"{path} holds NaN or infinity in {count} voxels. Replace them, usually by 0.")
    shape = header.get_data_shape()
    stored = stored.reshape(shape[2::-1] if frames == 1 else (frames, *shape[2::-1]))
    grid = grid_of(header, path)
    return Volume(path, header, grid, stored, slope or 1.0, intercept or 0.0, gzipped and len(shape) == 3)


def read_grid(path: Path, *, frames: int = 1) -> Grid:
    """A file's grid, from its header alone."""
    with _opened(path) as stream:
        return grid_of(_read_header(stream, path, frames), path)


def as_mask(volume: Volume, scheme: LabelScheme, remedy: str = NAME_THE_SCHEME) -> Volume:
    """The volume with whole-number labels, all of which belong to `scheme`."""
    box = (...,) if volume.is_scaled else volume.box
    values = volume.scale(np.unique(volume.stored[box])).astype(np.float64)
    fractions = values[np.abs(values - np.rint(values)) > _LABEL_TOLERANCE]
    if fractions.size:
        raise InputError(
            f"{volume.path} holds values such as {fractions[0]:g}, which are no labels. "
            "Give a mask that was resampled by nearest neighbour, if at all."
        )
    scheme.check_values([int(value) for value in np.rint(values)], volume.path, remedy)
    if volume.stored.dtype.kind != "f" and not volume.is_scaled:
        return volume
    labels = np.zeros(volume.stored.shape, np.uint8)
    labels[box] = np.rint(volume.scale(volume.stored[box]))
    return volume.with_voxels(labels)


def mask_values(mask: Volume) -> list[int]:
    """The labels other than 0 in a volume from `as_mask`."""
    return [int(value) for value in np.unique(mask.stored[mask.box]) if value]


def relabel(mask: Volume, numbers: Mapping[int, int]) -> Volume:
    """A volume from `as_mask` with other numbers; the same volume if none changes."""
    if all(old == new for old, new in numbers.items()):
        return mask
    lookup = np.zeros(256, np.uint8)
    lookup[list(numbers)] = list(numbers.values())
    labels = np.zeros(mask.stored.shape, np.uint8)
    labels[mask.box] = lookup[mask.stored[mask.box]]
    return mask.with_voxels(labels)


def write_volume(volume: Volume, path: Path) -> None:
    """Write a .nii.gz file. Compare such files unpacked: ISA-L may pack the same bytes differently."""
    header = _spatial(volume.header)
    header.set_data_dtype(volume.stored.dtype)
    header.set_slope_inter(volume.slope, volume.intercept)
    header["cal_min"] = header["cal_max"] = 0
    voxels = np.ascontiguousarray(volume.stored, header.get_data_dtype())
    with path.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream:
        stream.write(header.binaryblock.ljust(_VOXEL_OFFSET, b"\0"))
        stream.write(voxels.reshape(-1).view(np.uint8))


def header_from_hex(text: str) -> Nifti1Header:
    return Nifti1Header(bytes.fromhex(text), check=False)


def grid_of(header: Nifti1Header, path: Path) -> Grid:
    """The grid that SimpleITK makes of the header of the file at `path`."""
    try:
        return _simpleitk_grid(_spatial(header).binaryblock)
    except RuntimeError:
        raise InputError(
            f"{path} has a sheared or invalid orientation in its header, which nnU-Net cannot read. "
            "Resample it to a grid with perpendicular axes."
        ) from None


@lru_cache(maxsize=64)
def _simpleitk_grid(header: bytes) -> Grid:
    # From a file of our own, since SimpleITK goes by the name and refuses one such as x.Nii.Gz.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "header.nii")
        path.write_bytes(header.ljust(_VOXEL_OFFSET, b"\0"))
        reader = sitk.ImageFileReader()
        reader.SetImageIO("NiftiImageIO")
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
    grid = Grid(reader.GetSize(), reader.GetSpacing(), reader.GetOrigin(), reader.GetDirection())
    if not np.isfinite(grid.affine).all():
        raise RuntimeError("The affine is not finite")
    return grid


def _spatial(header: Nifti1Header) -> Nifti1Header:
    """A copy of the header for one 3D frame with no extensions."""
    copy = Nifti1Header(header.binaryblock, check=False)
    copy["dim"] = [3, *header["dim"][1:4], 1, 1, 1, 1]
    copy["vox_offset"] = _VOXEL_OFFSET
    return copy


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    """The file's bytes, unpacked if they are gzip whatever the name says, with faults as `InputError`."""
    try:
        with path.open("rb") as file:
            yield igzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file
    except _DAMAGE as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Download or copy it again.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def _read_header(stream: BinaryIO, path: Path, frames: int) -> Nifti1Header:
    block = stream.read(_HEADER_BYTES)
    if not block.endswith(b"n+1\0") or len(block) < _HEADER_BYTES:
        raise InputError(f"{path} is empty, cut off or not a NIfTI-1 file. Download or export it again.")
    header = Nifti1Header(block, check=False)
    shape = tuple(int(side) for side in header["dim"][1 : header["dim"][0] + 1])
    size = "x".join(map(str, shape))
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(
            f"{path} claims {size} voxels, and the limit is {MAX_VOXELS:,}. "
            "Its header is probably damaged: download it again."
        )
    if not 3 <= len(shape) <= 7 or min(shape) < 1 or math.prod(shape[3:]) != frames:
        wanted = "one 3D image" if frames == 1 else f"{frames} 3D images"
        raise InputError(f"{path} has {size} voxels. Give a file that holds {wanted}.")
    try:
        kind = header.get_data_dtype().kind
    except KeyError:
        kind = "unknown"
    if kind not in "iuf" or header.get_data_dtype().itemsize > 8:
        raise InputError(f"{path} does not hold one real number per voxel. Export it as integers or floats.")
    if not _VOXEL_OFFSET <= header["vox_offset"] <= _MAX_EXTRA_BYTES:
        raise HeaderDataError(f"its voxels are said to start at byte {header['vox_offset']}")
    return header


def _voxel_bytes(header: Nifti1Header) -> int:
    return math.prod(header.get_data_shape()) * header.get_data_dtype().itemsize


def _inflate_at_once(path: Path, header: Nifti1Header) -> memoryview | None:
    """The voxels of the usual .nii.gz, one gzip member of just the right length, faster than by streaming."""
    total = header.get_data_offset() + _voxel_bytes(header)
    if path.stat().st_size > total + _MAX_EXTRA_BYTES:
        return None
    packed = path.read_bytes()
    if int.from_bytes(packed[-4:], "little") != total:  # gzip ends with the length of its contents
        return None
    data = memoryview(deflate.gzip_decompress(packed, total))
    return data[header.get_data_offset() :] if len(data) == total else None


def _read_rest(stream: BinaryIO, header: Nifti1Header, path: Path) -> memoryview:
    stream.read(header.get_data_offset() - _HEADER_BYTES)
    expected = _voxel_bytes(header)
    data = stream.read(expected)
    if len(data) < expected:
        raise EOFError(f"it has {len(data):,} of {expected:,} bytes of voxels")
    # gzip checks its checksum only at the end of the stream.
    if stream.read(1) and len(stream.read(_MAX_EXTRA_BYTES)) == _MAX_EXTRA_BYTES:
        raise InputError(f"{path} holds far more data than its header says. Download or export it again.")
    return memoryview(data)
