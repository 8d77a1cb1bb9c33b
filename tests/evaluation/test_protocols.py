import numpy as np
import pytest
import surface_distance
from scipy import ndimage

from dataset_conversion.errors import InputError
from dataset_conversion.labels import SCHEMES, trained_regions
from nnunet_ext.evaluation import surfaces
from nnunet_ext.evaluation.protocols import protocol_named, score_case
from tests.evaluation.samples import SPACINGS, blobs, tumour

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # in surface-distance

CUBE = np.ones((3, 3, 3))


def grown(mask, times):
    return ndimage.binary_dilation(mask, ndimage.generate_binary_structure(3, 2), times) if times else mask


def lesions_of(mask, dilation):
    numbers, count = ndimage.label(grown(mask, dilation), CUBE)
    return [mask & (numbers == number) for number in range(1, count + 1)]


def plain_lesion_scores(truth, prediction, spacing, dilation, size, penalty, filter_predictions):
    """The challenge's steps one by one on the whole image, with SciPy and surface-distance."""
    parts = lesions_of(prediction, dilation if filter_predictions else 0)
    parts = [part for part in parts if not filter_predictions or part.sum() > size]
    scores, matched = [], set()
    for lesion in lesions_of(truth, dilation):
        halo = grown(lesion, dilation)
        hits = [index for index, part in enumerate(parts) if (part & halo).any()]
        matched.update(hits)
        if lesion.sum() * np.prod(spacing) <= size:
            continue
        if not hits:
            scores.append((0, penalty))
            continue
        union = np.any([parts[index] for index in hits], axis=0)
        distances = surface_distance.compute_surface_distances(lesion, union, spacing)
        dice = surface_distance.compute_dice_coefficient(lesion, union)
        scores.append((dice, surface_distance.compute_robust_hausdorff(distances, 95)))
    scores += [(0, penalty)] * (len(parts) - len(matched))
    return np.mean(scores, axis=0) if scores else (1, 0)


def scored(truth, prediction, protocol, region="WT", spacing=(1, 1, 1)):
    rows = score_case(
        truth, prediction, spacing, trained_regions(SCHEMES["brats2024"]), protocol_named(*protocol.split())
    )
    return next(row for row in rows if row["region"] == region)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("protocol", "region", "rules"),
    [
        ("brats2023 GLI", "WT", (3, 50, 374, False)),
        ("brats2023 SSA", "TC", (3, 50, 374, False)),
        ("brats2023 PED", "ET", (3, 50, 374, False)),
        ("brats2023 MEN", "WT", (1, 50, 374, False)),
        ("brats2023 MET", "WT", (1, 2, 374, False)),
        ("brats2024 GLI", "WT", (3, 20, 337, True)),
        ("brats2024 GLI", "ET", (3, 10, 337, True)),
        ("brats2024 SSA", "ET", (3, 50, 374, True)),
        ("brats2024 PED", "TC", (5, 10, 374, True)),
        ("brats2024 MET", "WT", (1, 2, 374, True)),
    ],
)
def test_lesion_scores_equal_the_plain_procedure(protocol, region, rules, seed):
    shape, spacing = (40, 48, 44), (1.3, 0.7, 0.9)
    truth = blobs(seed, shape, share=0.012)
    prediction = np.roll(blobs(seed, shape, share=0.007), 1, axis=1) | blobs(seed + 9, shape, share=0.004)
    row = scored(truth * 3, prediction * 3, protocol, region, spacing)
    expected = plain_lesion_scores(truth, prediction, spacing, *rules)
    assert row["lesions_found"] > 0
    assert (row["lesion_dice"], row["lesion_hd95"]) == pytest.approx(expected)


def scan_wide(kind, shape):
    return {
        "solid": np.ones(shape, bool),
        "noise": blobs(7, shape, smoothness=0, share=0.13),  # one sprawling part among many specks
        "sponge": blobs(7, shape, smoothness=1.5, share=0.4),
    }[kind]


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("kind", ["solid", "noise", "sponge"])
def test_a_scan_wide_prediction_scores_as_in_the_plain_procedure(kind, spacing):
    shape = (20, 70, 33)
    truth, prediction = blobs(1, shape, share=0.012), scan_wide(kind, shape)
    row = score_case(truth, prediction, spacing, {"WT": [1]}, protocol_named("brats2023", "MET"))[0]
    assert row["lesions_found"] > 3
    expected = plain_lesion_scores(truth, prediction, spacing, 1, 2, 374, False)
    assert (row["lesion_dice"], row["lesion_hd95"]) == pytest.approx(expected)


def test_large_lesions_that_share_a_thin_prediction():
    """Here the distance from the truth to the prediction is the larger one."""
    truth, prediction = np.zeros((2, 30, 24, 80), bool)
    truth[2:28, np.arange(24) % 8 < 4] = prediction[10, :, 10] = True
    row = scored(truth * 2, prediction * 2, "brats2023 MET")
    expected = plain_lesion_scores(truth, prediction, (1, 1, 1), 1, 2, 374, False)
    assert row["lesions_found"] == 3 and (row["lesion_dice"], row["lesion_hd95"]) == pytest.approx(expected)


def test_a_scan_wide_prediction_is_not_gone_through_for_each_lesion(monkeypatch):
    truth = np.zeros((48, 48, 48), np.uint8)
    truth[4::12, 4::12, 4::12] = 1
    seen, real = [], surfaces._corner_codes
    monkeypatch.setattr(surfaces, "_corner_codes", lambda mask: seen.append(mask.size) or real(mask))
    prediction = scan_wide("sponge", truth.shape)
    row = score_case(truth, prediction, (4, 4, 4), {"WT": [1]}, protocol_named("brats2023"))[0]
    assert row["lesions_found"] == 64 and sum(seen) < 10 * truth.size


def test_more_lesions_than_a_byte_can_number():
    truth = np.zeros((48, 48, 48), np.uint8)
    truth[::6, ::6, ::6] = 3
    prediction = truth.copy()
    prediction[24:] = 0
    row = scored(truth, prediction, "brats2023 MET", spacing=(2, 2, 2))
    assert (row["lesions_found"], row["lesions_missed"], row["lesion_dice"]) == (256, 256, 0.5)


def test_a_lesion_that_is_predicted_in_many_pieces():
    truth, prediction = np.zeros((2, 12, 12, 12), np.uint8)
    truth[:8, :8, :8] = prediction[:8:2, :8:2, :8:2] = 2
    assert scored(truth, prediction, "brats2023")["lesion_dice"] == pytest.approx(2 * 64 / (512 + 64))


def test_a_stray_voxel_halves_the_score_in_2023_and_is_dropped_in_2024():
    prediction = np.pad(tumour(), (0, 10))
    truth = prediction.copy()
    prediction[-1, -1, -1] = 2
    row = scored(truth, prediction, "brats2023")
    assert (row["lesion_dice"], row["lesion_hd95"], row["lesions_false"]) == (0.5, 187, 1)
    row = scored(truth, prediction, "brats2024")
    assert (row["lesion_dice"], row["lesion_hd95"], row["lesions_false"]) == (1, 0, 0)
    assert row["dice"] < 1


@pytest.mark.parametrize(("voxels", "missed"), [(50, 0), (51, 1)])
def test_a_lesion_at_the_size_limit_is_not_scored(voxels, missed):
    truth = np.zeros((1, 1, 60), np.uint8)
    truth[..., :voxels] = 3
    row = scored(truth, np.zeros_like(truth), "brats2023")
    assert (row["lesions_missed"], row["lesion_dice"], row["dice"]) == (missed, 1 - missed, 0)


@pytest.mark.parametrize(("between", "lesions"), [(1, 1), (4, 1), (2, 2), (0, 2)])
def test_2024_joins_enhancing_lesions_at_one_core_or_cavity(between, lesions):
    labels = np.full((4, 4, 30), 3, np.uint8)
    labels[..., 4:26] = between
    assert scored(labels, labels, "brats2024", "ET")["lesions_found"] == lesions
    assert scored(labels, labels, "brats2023", "ET")["lesions_found"] == 2


@pytest.mark.parametrize(("track", "lesions"), [("SSA", 1), ("MET", 1), ("PED", 2)])
def test_the_other_2024_tracks_join_at_a_core_or_not_at_all(track, lesions):
    labels = np.full((4, 4, 30), 3, np.uint8)
    labels[..., 4:26] = 1
    assert scored(labels, labels, f"brats2024 {track}", "ET")["lesions_found"] == lesions


@pytest.mark.parametrize(("gap", "between", "lesions"), [(10, 0, 1), (11, 0, 2), (20, 3, 1), (20, 2, 2)])
def test_a_2024_cavity_is_grouped_by_five_dilations_and_its_neighbours(gap, between, lesions):
    labels = np.full((4, 4, gap + 8), 4, np.uint8)
    labels[..., 4:-4] = between
    assert scored(labels, labels, "brats2024", "cavity")["lesions_found"] == lesions


@pytest.mark.parametrize(
    ("protocol", "penalty"),
    [("brats2021", np.linalg.norm([16, 18, 20])), ("brats2023", 374), ("brats2024", 337)],
)
def test_empty_regions(protocol, penalty):
    whole, without = tumour(), tumour((1, 2, 1))
    for masks, empty, dice, distance in [
        ((without, without), "both", 1, 0),
        ((without * 0, without * 0), "both", 1, 0),
        ((whole, without), "prediction", 0, penalty),
        ((without, whole), "truth", 0, penalty),
    ]:
        row = scored(*masks, protocol, "ET")
        assert (row["empty"], row["dice"]) == (empty, dice)
        assert [row["hd95"], row["hd"]] == pytest.approx([distance] * 2)
        if protocol != "brats2021":  # which scores no lesions
            assert (row["lesion_dice"], row["lesion_hd95"]) == (dice, pytest.approx(distance))


def test_volumes_are_millilitres_and_the_cavity_is_no_tumour():
    row = scored(tumour(), tumour((4, 2, 3)), "brats2021", spacing=(2, 1, 0.25))
    assert (row["truth_ml"], row["prediction_ml"]) == pytest.approx((0.5, 0.496))


def test_protocols_and_tracks_are_found_by_name_or_refused():
    assert protocol_named("BraTS2023", "met").track == "MET"
    assert protocol_named("brats2023").track == "GLI"
    for arguments, message in [
        (("brats2019",), "brats2021, brats2023, brats2024"),
        (("brats2021", "MET"), "no tracks"),
        (("brats2024", "MEN"), "one of: GLI, SSA, PED, MET"),
        (("brats2023", None, ["BraTS-MET-00001-000", "BraTS-GLI-00001-000"]), "tracks GLI, MET"),
    ]:
        with pytest.raises(InputError, match=message):
            protocol_named(*arguments)
