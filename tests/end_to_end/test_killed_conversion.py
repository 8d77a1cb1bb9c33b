import random
import sys

import pytest

from benchmarks import faults
from benchmarks.victims import Site


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark is for Linux")
def test_a_conversion_that_is_killed_ends_with_the_same_dataset(tmp_path):
    counts = faults.convert(Site(tmp_path), 2, random.Random(1))
    assert counts["faults"] == 2 and counts["runs finished"]
