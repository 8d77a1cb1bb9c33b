import functools

import pytest

from nnunet_ext.comparison import compare as entry
from nnunet_ext.comparison import costs
from tests.comparison.study import Study


@pytest.fixture
def make_study(tmp_path, monkeypatch):
    return functools.partial(Study.make, tmp_path, monkeypatch)


@pytest.fixture
def findings_of(monkeypatch):
    """Compare without the two slow steps, which have tests of their own: drawing the page, counting FLOPs."""
    monkeypatch.setattr(entry, "write_report", lambda findings, folder: folder)
    monkeypatch.setattr(costs, "_size", lambda *_: (1000, 2000, None))
    return lambda **options: entry.compare(7, **options).findings
