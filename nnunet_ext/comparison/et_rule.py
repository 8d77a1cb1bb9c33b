"""Each trained model once more, with the tiny-ET rule at a threshold that its own cases had no say in."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from nnunet_ext.comparison.scoring import Scored, as_frame, et_row, predicted_et_mm3
from nnunet_ext.evaluation.postprocessing import fit_threshold, is_tiny
from nnunet_ext.reporting.findings import ET_RULE, TRAINED

THRESHOLD = "et_threshold_mm3"


def with_et_rule(scored: Sequence[Scored], validation: Sequence[Scored], metric: str) -> list[pd.DataFrame]:
    """The scores of each run and fold of `scored` under the rule; none if a fold has nothing to fit on.

    The threshold is fitted on the same run's `validation`, less every patient of the fold at hand.
    """
    folds = defaultdict(list)
    for one in scored:
        if one.predictions.kind == TRAINED:
            folds[one.predictions.run, one.predictions.fold].append(one)
    frames = []
    for (run, _), fold in folds.items():
        patients = {one.case.patient for one in fold}
        others = [
            one for one in validation if one.predictions.run == run and one.case.patient not in patients
        ]
        if not others:
            return []
        threshold = fit_threshold(
            [predicted_et_mm3(one.kept) for one in others],
            [et_row(one.kept)[metric] for one in others],
            [et_row(one.relabelled)[metric] for one in others],
        )
        ruled = [
            replace(one, kept=one.relabelled) if is_tiny(predicted_et_mm3(one.kept), threshold) else one
            for one in fold
        ]
        columns = {"model": rule_name(fold[0].predictions.model), "kind": ET_RULE, THRESHOLD: threshold}
        frames.append(as_frame(ruled).assign(**columns))
    return frames


def rule_name(model: str) -> str:
    return f"{model} + ET rule"
