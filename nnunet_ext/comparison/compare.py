"""`compare`: from nnU-Net's results folder to the report."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from dataset_conversion.errors import InputError
from dataset_conversion.locations import dataset_folder
from nnunet_ext.comparison import analysis
from nnunet_ext.comparison.cache import Cache, open_cache
from nnunet_ext.comparison.cautions import cautions
from nnunet_ext.comparison.costs import costs, learning_curves
from nnunet_ext.comparison.dataset import Dataset
from nnunet_ext.comparison.et_rule import with_et_rule
from nnunet_ext.comparison.examples import galleries
from nnunet_ext.comparison.held_out import held_out_predictions
from nnunet_ext.comparison.lineup import Lineup, line_up
from nnunet_ext.comparison.methods import methods, scope
from nnunet_ext.comparison.predictions import ensemble_pairs, ensemble_predictions, validation_predictions
from nnunet_ext.comparison.runs import find_runs
from nnunet_ext.comparison.scoring import as_frame, score
from nnunet_ext.comparison.verdict import statements
from nnunet_ext.evaluation.postprocessing import core_label
from nnunet_ext.evaluation.protocols import Protocol, protocol_named
from nnunet_ext.reporting.findings import Findings
from nnunet_ext.reporting.report import write_report


@dataclass(frozen=True)
class Comparison:
    report: Path  # report.html; the tables lie beside it
    findings: Findings = field(repr=False)

    @property
    def verdict(self) -> list[str]:
        """Plain lines: what was scored, a statement for each trained model, then the cautions."""
        return self.findings.verdict


def compare(
    dataset: int | str,
    out_dir: Path | str | None = None,
    baseline: str | None = None,
    test: bool = False,
    *,
    models: Sequence[str] = (),
    protocol: str = "brats2021",
    track: str | None = None,
    device: str | None = None,
) -> Comparison:
    """Compare every trained model of a dataset with the baseline, on the same cases, and write the report.

    Args:
        dataset: its ID or full name.
        out_dir: by default `comparison`, or `comparison_test`, in the dataset's results folder.
        baseline: a trainer or a results folder's name; by default stock nnU-Net.
        test: score the held-out cases with each run's fold ensemble, not the folds' validation cases.
        models: only these and the baseline, named like `baseline`.
        device: for the predictions of `test`; by default CUDA where there is one.
    """
    raw = Dataset(dataset_folder("nnUNet_raw", dataset))
    results = dataset_folder("nnUNet_results", raw.folder.name)
    runs = find_runs(results, raw)
    if not any(run.folds for run in runs):
        raise InputError(
            f"{results} has no fold that is trained and validated (fold_all does not count: it validates on "
            f"its training cases). Train one with: nnunet-ext run {dataset} --trainers TRAINER"
        )
    lineup = line_up(runs, baseline, models)
    rules = protocol_named(protocol, track, cases=raw.held_out if test else raw.training)
    folder = Path(out_dir or results / ("comparison_test" if test else "comparison"))
    folder.mkdir(parents=True, exist_ok=True)
    with open_cache((results if os.access(results, os.W_OK) else folder) / "comparison_cache") as cache:
        findings = _findings(lineup, raw, rules, test, device, cache)
    return Comparison(write_report(findings, folder), findings)


def _findings(
    lineup: Lineup, dataset: Dataset, protocol: Protocol, test: bool, device: str | None, cache: Cache
) -> Findings:
    tested = ("lesion_dice", "lesion_hd95") if protocol.lesions else ("dice", "hd95")
    pairs, baseline = ensemble_pairs(lineup), lineup.baseline.name
    trained = validation = validation_predictions(lineup, dataset)
    if test:
        in_ensembles = {model.name for pair in pairs.values() for model in pair}
        trained = held_out_predictions(lineup, dataset, in_ensembles, device, cache)
    scored = score([*trained, *ensemble_predictions(pairs, trained)], dataset, protocol, cache)
    frames = [as_frame(scored)]
    if core_label(dataset.regions):
        frames += with_et_rule(scored, score(validation, dataset, protocol, cache), tested[0])
    scores = pd.concat(frames, ignore_index=True)

    patients = analysis.per_patient(scores)
    summary = analysis.summarise(patients, baseline, tested)
    spent = costs(lineup, pairs, dataset, cache)
    return Findings(
        dataset=dataset.folder.name,
        scope=scope(lineup, scores, protocol, test),
        synthetic=bool(dataset.description.get("synthetic")),
        baseline=baseline,
        tested=tested,
        statements=statements(summary, lineup, tested),
        cautions=cautions(lineup, dataset, scores, spent, test),
        methods=list(methods(lineup, scores, spent, protocol, tested[0], test)),
        scores=scores,
        patients=patients,
        summary=summary,
        subgroups=analysis.subgroups(scores, baseline, tested[0]),
        ranking=analysis.ranking(patients, tested),
        costs=spent,
        curves=learning_curves(lineup),
        galleries=galleries(trained, scores, tested[0], dataset),
    )
