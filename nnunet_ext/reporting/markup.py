"""One table, as Markdown and as LaTeX. Every cell stays text, whatever characters a name holds."""

import re
from dataclasses import dataclass

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would belong to the line break before it
    "*": "{*}",
    "±": r"$\pm$",
    "³": r"$^3$",
    "▲": r"$\uparrow$",
    "▼": r"$\downarrow$",
}


@dataclass(frozen=True)
class Row:
    cells: list[str]
    style: str = ""  # a CSS class of the page


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    header: list[str]
    groups: dict[str, list[Row]]  # rows under headings; "" has none


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#$~])", r"\\\1", " ".join(text.split()))


def latex_text(text: str) -> str:
    escaped = " ".join(text.split()).translate(str.maketrans(_LATEX))
    return re.sub(r"(?<![\w.}])-(?=\d)", "$-$", escaped)


def markdown_table(table: Table) -> str:
    rows = [[markdown_text(cell) for cell in table.header], [":--", *["--:"] * (len(table.header) - 1)]]
    for heading, group in table.groups.items():
        if heading:
            rows.append([f"**{markdown_text(heading)}**", *[""] * (len(table.header) - 1)])
        rows += [[markdown_text(cell) for cell in row.cells] for row in group]
    body = "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
    return f"## {markdown_text(table.title)}\n\n{body}\n\n{markdown_text(table.note)}\n"


def latex_table(table: Table, caption_prefix: str) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(map(latex_text, cells)) + r" \\"

    lines = [line(table.header)]
    for heading, group in table.groups.items():
        lines.append(r"\midrule")
        if heading:
            lines.append(rf"\multicolumn{{{len(table.header)}}}{{l}}{{\textit{{{latex_text(heading)}}}}} \\")
        lines += [line(row.cells) for row in group]
    return "\n".join(
        [
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{latex_text(f'{caption_prefix} {table.title}. {table.note}')}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            r"\toprule",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            "\\end{table*}\n",
        ]
    )
