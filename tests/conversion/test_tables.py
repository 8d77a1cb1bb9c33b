import csv
import io

import numpy as np
import pandas as pd
import pytest

from dataset_conversion import tables
from dataset_conversion.convert import convert, convert_table
from dataset_conversion.errors import InputError
from dataset_conversion.manifest import read_cases
from dataset_conversion.tables import unguard, write_csv
from tests.conversion import downloads as make
from tests.conversion.downloads import image, load, mask

HEADER = ["case", "patient", "t1", "t1ce", "t2", "flair", "label"]


@pytest.fixture
def rows(root):
    people = {"scan1": "Zoë", "scan2": "Zoë", "scan3": "007", "new": "8"}
    listed = []
    for name, patient in people.items():
        paths = make.case(root / "données" / name, name, "2021", None if name == "new" else mask(1, 2, 4))
        listed.append([name, patient, *(path.relative_to(root).as_posix() for path in paths), ""][:7])
    return listed


def text(rows, delimiter=","):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter).writerows(rows)
    return stream.getvalue()


def run(root, data, dataset_id=1):
    (root / "study.csv").write_bytes(data if isinstance(data, bytes) else text(data).encode())
    return convert_table(root / "study.csv", dataset_id, labels="brats2021")


def test_a_table_gives_cases_patients_and_channels(root, rows):
    dataset = run(root, [HEADER, *rows])
    assert read_cases(dataset)[["case", "patient", "source", "split"]].values.tolist() == [
        ["new", "8", "study", "unlabelled"],
        ["scan1", "Zoë", "study", "train"],
        ["scan2", "Zoë", "study", "train"],
        ["scan3", "007", "study", "train"],
    ]
    np.testing.assert_array_equal(load(dataset / "imagesTr/scan3_0001.nii.gz"), image("scan3", 1))
    np.testing.assert_array_equal(load(dataset / "labelsTr/scan3.nii.gz"), mask())
    with pytest.raises(InputError, match="Say which"):
        convert(root / "study.csv", 2)


SAVED = {
    "utf-8 with a mark": lambda rows: text([HEADER, *rows]).encode("utf-8-sig"),
    "western Excel": lambda rows: ("sep=;\r\n" + text([HEADER, *rows], ";")).encode("cp1252"),
    "unicode text": lambda rows: text([HEADER, *rows], "\t").encode("utf-16"),
    "title and gaps": lambda rows: [["Our study"], [], HEADER, rows[0], [""] * 7, *rows[1:], []],
    "other headings": lambda rows: [["Case ID", "PATIENT", "T1 path", "T1c", "T2w", "Flair", "Seg"], *rows],
    "other order": lambda rows: [[*row[::-1], "note"] for row in (HEADER, *rows[::-1])],
    "padded": lambda rows: [[f" {cell} " for cell in row] for row in (HEADER, *rows)],
    "repeats": lambda rows: [HEADER, *rows, HEADER, rows[0]],
    "Windows paths": lambda rows: [
        HEADER,
        *([*row[:2], *(c.replace("/", "\\").upper() for c in row[2:])] for row in rows),
    ],
}


@pytest.mark.parametrize("way", [*SAVED, "workbook"])
def test_a_table_as_people_save_it_gives_the_same_dataset(root, rows, way):
    clean = run(root, [HEADER, *rows])
    if way == "workbook":
        with pd.ExcelWriter(root / "study.xlsx") as book:
            pd.DataFrame([["Read me"]]).to_excel(book, sheet_name="notes")
            pd.DataFrame(rows, columns=HEADER).replace({"8": 8}).to_excel(
                book, sheet_name="cases", startrow=2
            )
        dataset = convert(root / "study.xlsx", 2, labels="brats2021")
    else:
        dataset = run(root, SAVED[way](rows), 2)
    assert make.contents(dataset) == make.contents(clean)
    assert read_cases(dataset).equals(read_cases(clean))


@pytest.mark.parametrize("name", ["../escape", "/tmp/escape", "a\\b", "..", "=1+1", "x" * 200, "tumour_seg"])
def test_a_name_that_is_no_safe_file_name_is_refused(root, raw, rows, name):
    rows[0][0] = name
    with pytest.raises(InputError, match="row 2"):
        run(root, [HEADER, *rows])
    assert not raw.exists()


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        (1, "", "fill in the patient"),
        (0, "SCAN3", "used twice"),
        (0, "scan2", "differ"),
        (3, "données/scan1/scan1_t1.nii.gz", "two columns"),
        (6, "gone.nii.gz", "cannot be read"),
        (4, "", "no T2 file"),
    ],
)
def test_a_faulty_row_is_named(root, rows, column, value, cause):
    rows[0][column] = value
    with pytest.raises(InputError, match=f"(?i)\n  {rows[0][0]}: .*{cause}"):
        run(root, [HEADER, *rows])


def test_an_unusable_table_says_what_it_needs(root, rows, monkeypatch):
    with pytest.raises(InputError, match="the columns case, patient"):
        run(root, [row[1:] for row in (HEADER, *rows)])
    with pytest.raises(InputError, match="label, mask mean the same"):
        run(root, [[*HEADER, "mask"], *rows])
    (root / "study.xlsx").write_text("no workbook")
    with pytest.raises(InputError, match="Save it again"):
        convert(root / "study.xlsx", 1)
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 100)
    with pytest.raises(InputError, match="the limit for a table"):
        run(root, [HEADER, *rows])


@pytest.mark.parametrize("patient", ["拘丹夯蒋拘丹夯蒋拘丹夯蒋拘丹夯", "Лемо", "33 ℃, № 3"])
def test_utf8_is_never_taken_for_another_encoding(root, rows, patient):
    rows[2][1] = patient
    assert read_cases(run(root, [HEADER, *rows]))["patient"].iloc[-1] == patient


def test_published_ids_in_a_table_are_checked_for_overlap(root, rows):
    rows[0][1], rows[1][0] = "UCSF-PDGM-0004", "BraTS2021_00097"
    with pytest.raises(InputError, match="share patients"):
        run(root, [HEADER, *rows])


def test_text_stays_text_in_a_spreadsheet_and_comes_back_unchanged(root, rows):
    texts = ["=1+1", "+1", "-a", "@b", " =c", "'=d", "'e", "plain"]
    write_csv(pd.DataFrame({"=name": texts, "number": -1.5}), root / "out.csv")
    header, *written = csv.reader((root / "out.csv").read_text().splitlines())
    assert header == ["'=name", "number"]
    assert [row[0] for row in written] == [f"'{one}" for one in texts[:-1]] + ["plain"]
    assert [(unguard(name), number) for name, number in written] == [(one, "-1.5") for one in texts]

    rows[2][1] = "=cmd()"
    dataset = run(root, [HEADER, *rows])
    assert ",'=cmd()," in (dataset / "cases.csv").read_text()
    assert read_cases(dataset)["patient"].iloc[-1] == "=cmd()"
