import random
import sys

import pytest

from benchmarks import faults
from benchmarks.victims import Site
from tests.inference.models import write_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark is for Linux")


def test_a_conversion_that_is_killed_ends_with_the_same_dataset(tmp_path):
    counts = faults.convert(Site(tmp_path), 2, random.Random(1))
    assert counts["faults"] == 2 and counts["runs finished"]


def test_a_segmentation_that_is_killed_ends_with_the_same_files(tmp_path):
    counts = faults.segment_with(write_model(tmp_path / "model"), Site(tmp_path), 1, random.Random(1))
    assert counts["faults"] == 1 and counts["runs finished"]
