"""Scores are kept between two comparisons."""

import numpy as np

from nnunet_ext.comparison import scoring
from tests.comparison.study import dice, shifted, tumour, write_image


def test_a_second_call_scores_only_what_changed(make_study, findings_of, monkeypatch, tmp_path):
    study = make_study(4)
    run = study.train("nnUNetTrainer", shifted(1))
    read, real = [], scoring.read_pair
    monkeypatch.setattr(scoring, "read_pair", lambda *given: read.append(given[2].name) or real(*given))

    def rescored(**options):
        read.clear()
        return findings_of(**options), sorted(read)

    first, names = rescored()
    assert len(names) == 4
    second, names = rescored(out_dir=tmp_path / "elsewhere")
    assert names == [] and second.scores.equals(first.scores)
    write_image(tumour(1), run / "fold_1/validation/case01.nii.gz")
    write_image(np.roll(tumour(2), 1, axis=2), study.raw / "labelsTr/case02.nii.gz")
    third, names = rescored()
    assert names == ["case01.nii.gz", "case02.nii.gz"]
    assert list(dice(third, "nnUNetTrainer") == 1) == [False, True, True, False]
    assert len(rescored(protocol="brats2023")[1]) == 4
    (run.parent / "comparison_cache/cache.json").write_text("{cut off")
    assert len(rescored()[1]) == 4
