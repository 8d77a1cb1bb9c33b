"""A dataset is built in a hidden folder and appears by one rename. Finished cases survive an interruption."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dataset_conversion.case_files import Converted, Job, convert_case
from dataset_conversion.errors import InputError
from dataset_conversion.locations import Store, dataset_folders, store_root
from dataset_conversion.locks import lock

_DERIVED: tuple[Store, ...] = ("nnUNet_preprocessed", "nnUNet_results")


def check_destination(dataset_id: int, overwrite: bool, inputs: Iterable[Path]) -> None:
    """Refuse an ID that is in use, unless replacing its raw dataset was asked for and harms nothing else."""
    existing = dataset_folders("nnUNet_raw", dataset_id)
    problems = []
    if existing and not overwrite:
        problems.append(f"{existing[0]} exists already. Choose another ID, or replace it with --overwrite.")
    if stale := [str(folder) for store in _DERIVED for folder in _folders_if_set(store, dataset_id)]:
        problems.append(
            f"nnU-Net would reuse the data, folds or models in {' and '.join(stale)} with the new dataset. "
            "Move that away or delete it, or choose another ID."
        )
    if problems:
        raise InputError("\n".join(problems))
    doomed = {folder.resolve() for folder in existing}
    for path in inputs if doomed else ():
        if not doomed.isdisjoint(
            [*path.resolve().parents, *path.parent.resolve().parents, path.parent.resolve()]
        ):
            raise InputError(f"{path} lies in the dataset that --overwrite would delete. Choose another ID.")


def _folders_if_set(store: Store, dataset_id: int) -> list[Path]:
    try:
        return [folder for folder in dataset_folders(store, dataset_id) if any(folder.iterdir())]
    except InputError:
        return []


class Staging:
    """The working folder of one conversion."""

    def __init__(self, dataset_id: int) -> None:
        self.dataset_id = dataset_id
        self.root = store_root("nnUNet_raw") / f".converting-{dataset_id:03d}"
        self.cases = self.root / "cases"
        self.draft = self.root / "dataset"
        self.resumed: list[str] = []

    @contextmanager
    def opened(self) -> Iterator[None]:
        self.cases.mkdir(parents=True, exist_ok=True)
        refusal = f"Dataset {self.dataset_id} is being converted by another process. Wait for it."
        with lock(self.root / "lock", refusal):
            shutil.rmtree(self.draft, ignore_errors=True)
            self.draft.mkdir()
            try:
                yield
            except InputError as error:
                raise InputError(f"{error}\nFinished cases wait for the next run in {self.root}.") from None
        shutil.rmtree(self.root)

    def convert(self, job: Job) -> Converted:
        """Write a case, unless an earlier run wrote it from the same files in the same way."""
        receipt = self.cases / f"{job.case.name}.json"
        inputs = [repr(job), *map(_version, job.case.paths)]
        try:
            earlier = json.loads(receipt.read_bytes())
            if earlier["inputs"] == inputs and earlier["outputs"] == self._sizes(job):
                self.resumed.append(job.case.name)
                return Converted(job, **earlier["facts"])
        except FileNotFoundError, ValueError:
            pass
        receipt.unlink(missing_ok=True)
        converted = convert_case(job, self.cases)
        facts = {field: value for field, value in vars(converted).items() if field != "job"}
        receipt.write_text(json.dumps({"inputs": inputs, "outputs": self._sizes(job), "facts": facts}))
        return converted

    def publish(self, destination: Path) -> None:
        """Put the draft in place of any dataset with this ID."""
        replaced = self.root / "replaced"
        shutil.rmtree(replaced, ignore_errors=True)
        replaced.mkdir()
        for folder in dataset_folders("nnUNet_raw", self.dataset_id):
            folder.rename(replaced / folder.name)
        self.draft.rename(destination)

    def _sizes(self, job: Job) -> list[int]:
        names = job.image_names + ([job.label_name] if job.case.label else [])
        return [(self.cases / name).stat().st_size for name in names]


def _version(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return "unreadable"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
