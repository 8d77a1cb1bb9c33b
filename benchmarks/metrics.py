"""HD95 against MedPy, MONAI and surface-distance, and the time of lesion-wise scoring.

python -m benchmarks.metrics [TRUTH_DIR PRED_DIR] [--labels SCHEME] [--untrained]

Without folders the masks are synthetic. Our values must equal MedPy's and, by area, surface-distance's.
MONAI has a third definition (MedPy's surfaces, the worse direction), so it is only timed.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import surface_distance
import torch
from medpy.metric import binary as medpy
from monai.metrics import compute_hausdorff_distance
from scipy.ndimage import gaussian_filter, zoom

from benchmarks.harness import median_seconds, report
from dataset_conversion.labels import LabelScheme, scheme_named
from nnunet_ext.evaluation.folders import pair_files
from nnunet_ext.evaluation.masks import MaskPair, read_pair
from nnunet_ext.evaluation.metrics import hd95
from nnunet_ext.evaluation.protocols import protocol_named, score_case

# name: scan size, lesions, their radius, and how far the prediction strays, in voxels
SYNTHETIC = {
    "small glioma": ((155, 240, 240), 1, 12, 1),
    "large glioma": ((155, 240, 240), 1, 40, 2),
    "poor prediction": ((155, 240, 240), 2, 28, 14),
    "20 metastases": ((155, 240, 240), 20, 5, 1),
    "200 metastases": ((155, 240, 240), 200, 5, 1),
}


def synthetic_pair(shape: tuple[int, ...], lesions: int, radius: int, error: int) -> MaskPair:
    """Lumpy balls of oedema, enhancing rim and core, drawn twice with other lumps and a shift."""
    random = np.random.default_rng(0)
    masks = np.zeros((2, *shape), np.uint8)
    half = round(radius * 1.3)
    depth = np.linalg.norm(np.indices((2 * half,) * 3) - half, axis=0) / radius
    for centre in random.integers(half + error, np.array(shape) - half - error, (lesions, 3)):
        lumps = random.normal(0, 0.12, (6, 6, 6))
        for mask, shift in zip(masks, (0, random.integers(-error, error + 1, 3)), strict=True):
            rough = depth + zoom(lumps + random.normal(0, 0.05, lumps.shape), half / 3, order=1)
            lesion = np.select([rough < 0.4, rough < 0.7, rough < 1], [1, 3, 2], 0)
            box = tuple(slice(middle - half, middle + half) for middle in centre + shift)
            mask[box] = np.where(lesion, lesion, mask[box])
    return MaskPair(masks[0], masks[1], (1.0, 1.0, 1.0))


def untrained_pair(lesions: int, smoothness: float) -> MaskPair:
    """Metastases against noise all over a brain-sized ellipsoid, as from a network that has not learnt."""
    truth = np.pad(synthetic_pair((95, 120, 100), lesions, 4, 0).truth, [(30, 30), (60, 60), (70, 70)])
    noise = gaussian_filter(np.random.default_rng(0).random(truth.shape, np.float32), smoothness)
    z, y, x = np.ogrid[-77:78, -120:120, -120:120]
    brain = (z / 65) ** 2 + (y / 90) ** 2 + (x / 70) ** 2 < 1
    labels = np.array([0, 2, 1, 3], np.uint8)[np.digitize(noise, np.quantile(noise[brain], [0.3, 0.5, 0.7]))]
    return MaskPair(truth, labels * brain, (1.0, 1.0, 1.0))


def cases(folders: list[Path], scheme: LabelScheme) -> Iterator[tuple[str, MaskPair]]:
    if folders:
        for case, paths in pair_files(*folders)[0].items():
            yield case, read_pair(case, *paths, scheme.tissues)
    else:
        for name, recipe in SYNTHETIC.items():
            yield f"synthetic: {name}", synthetic_pair(*recipe)


def by_monai(truth: np.ndarray, prediction: np.ndarray, spacing: tuple[float, ...]) -> float:
    tensors = (torch.from_numpy(mask)[None, None] for mask in (prediction, truth))
    return float(
        compute_hausdorff_distance(*tensors, include_background=True, percentile=95, spacing=spacing)
    )


def by_surface_distance(truth: np.ndarray, prediction: np.ndarray, spacing: tuple[float, ...]) -> float:
    distances = surface_distance.compute_surface_distances(truth, prediction, spacing)
    return surface_distance.compute_robust_hausdorff(distances, 95)


def time_hd95(pair: MaskPair, scheme: LabelScheme) -> dict[str, float]:
    """Seconds for the regions that are in both masks: MedPy raises on any other."""
    regions = [(np.isin(pair.truth, v), np.isin(pair.prediction, v)) for v in scheme.regions.values()]
    regions = [masks for masks in regions if all(mask.any() for mask in masks)]
    values = {}

    def contender(name: str, metric: Callable[..., float]) -> Callable[[], None]:
        return lambda: values.update({name: [metric(*masks, pair.spacing) for masks in regions]})

    quick = {
        "ours": hd95,
        "ours by area": partial(hd95, by_area=True),
        "MONAI": by_monai,
        "surface-distance": by_surface_distance,
    }
    seconds = median_seconds({name: contender(name, metric) for name, metric in quick.items()})
    seconds |= median_seconds({"MedPy": contender("MedPy", medpy.hd95)}, rounds=1, warmups=0)
    np.testing.assert_allclose(values["ours"], values["MedPy"], atol=1e-6)
    np.testing.assert_allclose(values["ours by area"], values["surface-distance"], atol=1e-6)
    return seconds


def time_protocols(pair: MaskPair, scheme: LabelScheme) -> dict[str, float]:
    """Seconds for all the columns of all regions."""
    score = partial(score_case, pair.truth, pair.prediction, pair.spacing, scheme.regions)
    names = ("brats2021", "brats2023 GLI", "brats2023 MET", "brats2024 GLI")
    return median_seconds({name: partial(score, protocol_named(*name.split())) for name in names}, warmups=0)


def time_untrained(scheme: LabelScheme) -> list[dict[str, object]]:
    rows = []
    for lesions in (10, 50):
        work = {}
        for name, smoothness in (("blotches", 3), ("white noise", 0)):
            pair = untrained_pair(lesions, smoothness)
            arguments = pair.truth, pair.prediction, pair.spacing, scheme.regions
            work[name] = partial(score_case, *arguments, protocol_named("brats2023", "MET"))
        rows.append({"lesions": lesions, **median_seconds(work, rounds=1, warmups=0)})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, metavar="TRUTH_DIR PRED_DIR")
    parser.add_argument("--labels", default="brats2023", help="the label scheme of the folders")
    parser.add_argument("--untrained", action="store_true", help="time only scan-wide predictions")
    arguments = parser.parse_args()
    if len(arguments.folders) not in (0, 2):
        parser.error("give two folders, or none")
    warnings.simplefilter("ignore")  # the rivals call deprecated functions
    scheme = scheme_named(arguments.labels)

    if arguments.untrained:
        report("All scores of all regions by brats2023 MET: seconds", time_untrained(scheme))
        return

    distance_rows, protocol_rows = [], []
    for case, pair in cases(arguments.folders, scheme):
        seconds = time_hd95(pair, scheme)
        ratios = {
            "x MedPy": seconds["MedPy"] / seconds["ours"],
            "x MONAI": seconds["MONAI"] / seconds["ours"],
            "x surface-distance": seconds["surface-distance"] / seconds["ours by area"],
        }
        distance_rows.append({"case": case, **seconds, **ratios})
        protocol_rows.append({"case": case, **time_protocols(pair, scheme)})
    report("HD95 of all regions: seconds, and how many times faster ours is", distance_rows)
    report("All scores of all regions: seconds", protocol_rows)


if __name__ == "__main__":
    main()
