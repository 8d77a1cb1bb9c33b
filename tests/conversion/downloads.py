"""Small downloads with generated voxels, laid out like the real ones."""

import json
import zlib

import nibabel as nib
import numpy as np
import SimpleITK as sitk

SHAPE = (12, 10, 8)  # x, y, z, as nibabel indexes
LPS = np.array([[-1.0, 0, 0, 0], [0, -1, 0, 9], [0, 0, 1, 0], [0, 0, 0, 1]])
TOKENS = {
    "2021": ("_t1", "_t1ce", "_t2", "_flair", "_seg"),
    "2023": ("-t1n", "-t1c", "-t2w", "-t2f", "-seg"),
    "ucsf": ("_T1", "_T1c", "_T2", "_FLAIR", "_tumor_segmentation"),
    "upenn": ("_T1", "_T1GD", "_T2", "_FLAIR"),
}


def image(name, channel=0):
    """Noise that belongs to this name and channel, in a brain that is off centre."""
    random = np.random.default_rng([zlib.crc32(name.encode()), channel])
    voxels = np.zeros(SHAPE, np.int16)
    voxels[1:9, 1:7, 1:7] = random.integers(1, 3000, (8, 6, 6))
    return voxels


def mask(core=1, oedema=2, enhancing=3, extra=0):
    """A tumour with the given value for each tissue. The defaults are those of a converted dataset."""
    labels = np.zeros(SHAPE, np.uint8)
    labels[1:7, 1:6, 2:6] = oedema
    labels[2:5, 2:5, 3:5] = enhancing
    labels[3, 3, 3] = core
    labels[7, 2:4, 2] = extra
    return labels


def save(path, voxels, affine=LPS):
    path.parent.mkdir(parents=True, exist_ok=True)
    volume = voxels if isinstance(voxels, nib.Nifti1Image) else nib.Nifti1Image(voxels, affine)
    nib.save(volume, path)
    return path


def load(path):
    """The voxels as nnU-Net's library reads them, indexed x, y, z."""
    return sitk.GetArrayFromImage(sitk.ReadImage(path)).T


def reoriented(voxels, codes):
    """The same anatomy, stored with its axes pointing to `codes`."""
    turn = nib.orientations.ornt_transform(nib.io_orientation(LPS), nib.orientations.axcodes2ornt(codes))
    return nib.Nifti1Image(voxels, LPS).as_reoriented(turn)


def case(folder, name, style, labels, suffix=".nii.gz", like=None):
    """Write a case's files, with the images of the case `like` if given, and return their paths."""
    volumes = [image(like or name, channel) for channel in range(4)] + [labels]
    pairs = zip(TOKENS[style], volumes, strict=False)
    return [save(folder / f"{name}{token}{suffix}", voxels) for token, voxels in pairs if voxels is not None]


def brats2021(root, numbers=range(5), labelled=True):
    names = [f"BraTS2021_{number:05d}" if isinstance(number, int) else number for number in numbers]
    for name in names:
        case(root / name, name, "2021", mask(enhancing=4) if labelled else None)
    return root


def brats2023(root, names, labels=None):
    for name in names:
        case(root / name, name, "2023", mask() if labels is None else labels)
    return root


def ucsf(root, exams):
    for exam in exams:
        name = f"UCSF-PDGM-{exam}"
        case(root / f"{name}_nifti", name, "ucsf", mask(enhancing=4))
    return root


def upenn(root, scans, expert=True):
    for scan in scans:
        name = f"UPENN-GBM-{scan}"
        case(root / "images_structural" / name, name, "upenn", None)
        if expert:
            save(root / "images_segm" / f"{name}_segm.nii.gz", mask(enhancing=4))
    return root


def egd(root, observers):
    for number, observer in enumerate(observers, start=1):
        folder = root / "SUBJECTS" / f"EGD-{number:04d}"
        for channel, token in enumerate(("T1", "T1GD", "T2", "FLAIR")):
            save(folder / f"{token}.nii.gz", image(folder.name, channel).astype(np.float32) + 0.25)
        save(folder / "MASK.nii.gz", mask(1, 1, 1))
        (folder / "metadata.json").write_text(json.dumps({"Segmentation_source": {"Observer": observer}}))
    return root


def msd(root, count=2):
    for number in range(1, count + 1):
        name = f"BRATS_{number:03d}"
        frames = np.stack([image(name, channel) for channel in (3, 0, 1, 2)], axis=-1).astype(np.float32)
        save(root / "imagesTr" / f"{name}.nii.gz", frames, np.eye(4))
        save(root / "labelsTr" / f"{name}.nii.gz", mask(core=2, oedema=1), np.eye(4))
    return root


def tcia_table(path, rows):
    """A table with the columns of BraTS2021_MappingToTCIA, from (collection, patient, BraTS number)."""
    header = "Data Collection (as on TCIA+additional),Site ID,PatientID on TCIA Radiology Portal,BraTS2021 ID"
    lines = [f"{collection},1,{patient},BraTS2021_{number:05d}" for collection, patient, number in rows]
    path.write_text("\n".join([header, *lines]) + "\n")
    return path


def read_json(path):
    return json.loads(path.read_text())


def contents(dataset):
    """All that nnU-Net gets from a dataset, in a form that can be compared."""
    found = {path.name: read_json(path) for path in (dataset / "dataset.json", dataset / "splits_final.json")}
    for path in dataset.glob("*/*.nii.gz"):
        volume = sitk.ReadImage(path)
        voxels = sitk.GetArrayFromImage(volume).tolist()
        found[str(path.relative_to(dataset))] = (voxels, volume.GetOrigin(), volume.GetDirection())
    return found


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
