"""Write the findings as a page, and as tables for a spreadsheet or a paper."""

import base64
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from dataset_conversion.tables import write_csv
from nnunet_ext import __version__
from nnunet_ext.files import write_bytes
from nnunet_ext.reporting import plots, tables
from nnunet_ext.reporting.findings import SYNTHETIC, TRAINED, Findings
from nnunet_ext.reporting.markup import Table, latex_table, latex_text, markdown_table, markdown_text


def write_report(findings: Findings, folder: Path) -> Path:
    """Write `report.html`, `per_case.csv` and `summary.{csv,md,tex}`, and return the page's path."""
    sections = _sections(findings)
    every_table = [table for section in sections.values() for table in section]
    texts = {
        "report.html": _page(findings, sections),
        "summary.md": _markdown(findings, every_table),
        "summary.tex": _latex(findings, every_table),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        write_bytes(folder / name, text.encode())
    ranks = (
        findings.ranking.set_index("model")
        .add_prefix("rank_")
        .rename(columns={"rank_mean_rank": "rank_mean"})
    )
    summary = findings.summary.join(ranks, on="model").merge(findings.costs, on="model")
    write_csv(findings.scores, folder / "per_case.csv")
    write_csv(summary, folder / "summary.csv")
    return folder / "report.html"


def _sections(findings: Findings) -> dict[str, list[Table]]:
    def paired(derived: bool) -> list[Table]:
        return [tables.paired(findings, metric, derived) for metric in findings.tested]

    return {
        "overview": [tables.overview(findings)],
        "paired": paired(derived=False),
        "ranking": [tables.ranking(findings)] if len(findings.trained) > 1 else [],
        "subgroups": [tables.subgroups(findings)] if len(findings.subgroups) else [],
        "training": [tables.training(findings)],
        "derived": paired(derived=True) if (findings.summary["kind"] != TRAINED).any() else [],
        "more": [tables.other_measures(findings), tables.empty_masks(findings)],
    }


def _page(findings: Findings, sections: dict[str, list[Table]]) -> str:
    several = len(findings.trained) > 1
    wanted = {
        plots.differences: several,
        plots.paired_patients: several,
        plots.learning_curves: len(findings.curves) > 0,
        plots.accuracy_against_cost: several,
    }
    environment = Environment(
        loader=PackageLoader("nnunet_ext", "reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template("report.html.j2").render(
        findings=findings,
        sections=sections,
        figures={plot.__name__: plots.svg(plot, findings) for plot, drawn in wanted.items() if drawn},
        synthetic=SYNTHETIC,
        version=__version__,
    )


def _markdown(findings: Findings, every_table: list[Table]) -> str:
    verdict, methods = (
        "".join(f"- {markdown_text(line)}\n" for line in lines)
        for lines in (findings.verdict, findings.methods)
    )
    title = f"# {markdown_text(findings.dataset)}\n"
    return "\n".join([title, verdict, *map(markdown_table, every_table), "## Methods\n", methods])


def _latex(findings: Findings, every_table: list[Table]) -> str:
    comments = ["Needs the packages booktabs and graphicx.", *findings.verdict]
    prefix = f"{findings.dataset}{' (synthetic data)' if findings.synthetic else ''}."
    head = "".join(f"% {latex_text(line)}\n" for line in comments)
    return "\n".join([head, *(latex_table(table, prefix) for table in every_table)])
