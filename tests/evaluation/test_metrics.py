import doctest

import numpy as np
import pytest
import surface_distance
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from medpy.metric import binary as medpy

from dataset_conversion.errors import InputError
from nnunet_ext.evaluation import metrics
from tests.evaluation.samples import SPACINGS, blobs, mask_pair

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # in surface-distance


@pytest.mark.parametrize("seed", range(4))
def test_overlap_equals_medpy(seed):
    truth, prediction = mask_pair(seed)
    assert metrics.dice(truth, prediction) == pytest.approx(medpy.dc(prediction, truth))
    assert metrics.jaccard(truth, prediction) == pytest.approx(medpy.jc(prediction, truth))
    assert metrics.sensitivity(truth, prediction) == pytest.approx(medpy.recall(prediction, truth))
    assert metrics.precision(truth, prediction) == pytest.approx(medpy.precision(prediction, truth))


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("seed", range(12))
def test_distances_equal_medpy_and_surface_distance(seed, spacing):
    masks = mask_pair(seed)
    assert metrics.hd95(*masks, spacing) == pytest.approx(medpy.hd95(*masks, spacing))
    assert metrics.hausdorff(*masks, spacing) == pytest.approx(medpy.hd(*masks, spacing))

    distances = surface_distance.compute_surface_distances(*masks, spacing)
    for metric, percentile in ((metrics.hd95, 95), (metrics.hausdorff, 100)):
        expected = surface_distance.compute_robust_hausdorff(distances, percentile)
        assert metric(*masks, spacing, by_area=True) == pytest.approx(expected)
    for tolerance in (0, 1, 2.5, 6.123):
        expected = surface_distance.compute_surface_dice_at_tolerance(distances, tolerance)
        assert metrics.surface_dice(*masks, spacing, tolerance) == pytest.approx(expected)


@pytest.mark.parametrize(
    "layout",
    [np.asfortranarray, np.flip, lambda mask: mask.astype(np.float32), lambda mask: mask.astype(int)],
)
def test_layout_and_type_change_nothing(layout):
    masks = mask_pair(2)
    others = [layout(mask) for mask in masks]
    for by_area in (False, True):
        expected = metrics.hd95(*masks, SPACINGS[2], by_area=by_area)
        assert metrics.hd95(*others, SPACINGS[2], by_area=by_area) == pytest.approx(expected)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    masks=arrays(bool, st.tuples(st.just(2), *[st.integers(1, 6)] * 3), fill=st.nothing()),
    spacing=st.sampled_from(SPACINGS),
    axes=st.permutations(range(3)),
)
def test_laws_that_hold_for_any_two_masks(masks, spacing, axes):
    one, other = masks
    dice, jaccard = metrics.dice(one, other), metrics.jaccard(one, other)
    assert dice == metrics.dice(other, one) == pytest.approx(2 * jaccard / (1 + jaccard))
    assert (dice == 1) == np.array_equal(one, other)
    assert metrics.sensitivity(one, other) == metrics.precision(other, one)
    distance = metrics.hd95(one, other, spacing)
    assert 0 == metrics.hd95(one, one, spacing) <= distance <= metrics.hausdorff(one, other, spacing) + 1e-9
    turned = [np.flip(mask.transpose(axes)) for mask in (other, one)]
    assert metrics.hd95(*turned, [2 * spacing[axis] for axis in axes]) == pytest.approx(2 * distance)


def test_two_voxels_are_as_far_apart_as_their_centres():
    truth, prediction = np.zeros((2, 1, 4, 5), bool)
    truth[0, 0, 0] = prediction[0, 3, 4] = True
    assert metrics.hd95(truth, prediction, (9, 2, 2)) == pytest.approx(10)
    assert metrics.volume_ml(truth, (9, 2, 2)) == pytest.approx(0.036)


def test_empty_masks_score_as_in_brats():
    empty = np.zeros((155, 240, 240), bool)
    filled = empty.copy()
    filled[70:80, 70:80, 70:80] = True
    shares = (metrics.dice, metrics.jaccard, metrics.sensitivity, metrics.precision)
    for masks, share, distance in [
        ((empty, empty), 1, 0),
        ((empty, filled), 0, 373.12866),
        ((filled, empty), 0, 373.12866),
    ]:
        assert [metric(*masks) for metric in shares] == [share] * 4
        assert metrics.surface_dice(*masks, (1, 1, 1)) == share
        assert metrics.hd95(*masks, (1, 1, 1)) == pytest.approx(distance)
        assert metrics.hausdorff(*masks, (2, 2, 2)) == pytest.approx(2 * distance)


@pytest.mark.parametrize(
    ("prediction", "spacing", "tolerance", "message"),
    [
        (blobs(0)[1:], (1, 1, 1), 1, "one shape"),
        (blobs(0) * 3, (1, 1, 1), 1, "besides 0 and 1"),
        (blobs(0) * 0.7, (1, 1, 1), 1, "besides 0 and 1"),
        (np.where(blobs(0), np.nan, 0), (1, 1, 1), 1, "besides 0 and 1"),
        (blobs(0), (1, 1), 1, "three positive"),
        (blobs(0), (1, 0, 1), 1, "three positive"),
        (blobs(0), (1, 1, 1), -1, "tolerance"),
    ],
)
def test_bad_input_is_refused(prediction, spacing, tolerance, message):
    with pytest.raises(InputError, match=message):
        metrics.surface_dice(blobs(1), prediction, spacing, tolerance)


def test_the_example_in_the_docstring():
    result = doctest.testmod(metrics)
    assert result.attempted and not result.failed
