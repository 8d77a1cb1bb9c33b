"""Load models once, and segment many patients."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import torch
from rich.console import Console
from rich.progress import track

from dataset_conversion.cases import Case, Choices
from dataset_conversion.discovery import find_cases
from dataset_conversion.errors import InputError
from dataset_conversion.labels import scheme_named
from dataset_conversion.summary import counted
from nnunet_ext.comparison.cache import fingerprint
from nnunet_ext.devices import gpu_count
from nnunet_ext.inference.ensemble import Ensemble, Vote
from nnunet_ext.inference.model import TOO_LITTLE_MEMORY, Model, Prepared
from nnunet_ext.inference.outputs import OutputFolder, Segmentation
from nnunet_ext.inference.scans import Scans, case_of_files, read_scans
from nnunet_ext.inference.tiles import PRESETS
from nnunet_ext.training.allocator import keep_freed_memory
from nnunet_ext.training.failures import lacks_memory


@dataclass
class Outcome:
    """What became of each case, by name."""

    written: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Finished by an earlier run, from the same scans, models and settings."""
    faults: dict[str, str] = field(default_factory=dict)
    """Refused, with cause and remedy."""
    volumes: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The output folder's volumes.csv."""


class Segmenter:
    """Segments patients with one nnU-Net model folder, or with several as an ensemble.

    The options are those of `nnunet-ext segment --help`.

    Raises:
        InputError: if a model cannot be used, or an option is wrong.

    Example:
        >>> segmenter = Segmenter("TacaRNetTrainer__nnUNetPlans__3d_fullres")  # doctest: +SKIP
        >>> segmenter.segment("download", "masks").volumes  # doctest: +SKIP
    """

    def __init__(
        self,
        models: Sequence[Path | str] | Path | str,
        *,
        folds: Sequence[int | str] = (),
        checkpoint: str = "checkpoint_final.pth",
        preset: str = "fast",
        device: str | None = None,
        labels: str | None = None,
        probabilities: bool = False,
        disagreement: bool = False,
        skull_check: bool = True,
    ) -> None:
        folders = [models] if isinstance(models, str | Path) else models
        if not folders:
            raise InputError("Give at least one model folder.")
        if preset not in PRESETS:
            raise InputError(f"--preset must be {' or '.join(PRESETS)}, not {preset!r}.")
        target = scheme_named(labels) if labels else None
        keep_freed_memory()
        self._ensemble = Ensemble([Model(Path(one), folds, checkpoint, _device(device)) for one in folders])
        if disagreement and len(self._ensemble.checkpoints) < 2:
            raise InputError("--disagreement needs two folds or models. Add one, or leave the option out.")
        self._renumbering = self._ensemble.labels.renumbering(target) if target else {}
        self._preset, self._skull_check = preset, skull_check
        self._probabilities, self._disagreement = probabilities, disagreement
        scheme = target or self._ensemble.labels.scheme
        self.legend = scheme.legend if scheme else "those of the model's dataset.json"
        """What the numbers in the masks mean."""

    def segment(
        self,
        source: Mapping[str, Path | str] | Path | str,
        output: Path | str,
        *,
        name: str | None = None,
        bias_corrected: bool = False,
        brain_mask: bool = False,
        log: Callable[[str], object] = print,
    ) -> Outcome:
        """Segment a folder or table of patients, or one patient's files by sequence, into `output`.

        A faulty case stops no other: look at `faults` in the result.
        """
        outcome = Outcome()
        if isinstance(source, Mapping):
            if bias_corrected or brain_mask:
                raise InputError("--bias-corrected and --brain-mask are for a download. Leave them out.")
            cases = [case_of_files(source, self._ensemble.sequences, name)]
        elif name is not None:
            raise InputError("--name is for files that are given by sequence. Leave it out.")
        else:
            choices = Choices(
                None, self._ensemble.sequences, bias_corrected, False, brain_mask, to_segment=True
            )
            findings = find_cases([Path(source)], choices)
            cases, outcome.faults = findings.cases, findings.faults
            for reason, count in Counter(findings.skipped.values()).items():
                example = next(path for path, why in findings.skipped.items() if why == reason)
                log(f"Passed over {counted(count, 'path')}, such as {example}: {reason}")
            if not cases and not outcome.faults:
                raise InputError(f"{source} holds labels, and no scans. Give the folder with the images.")
        folder, pending = OutputFolder(Path(output)), []
        extras = {"probabilities": self._probabilities, "disagreement": self._disagreement}
        for case in cases:
            with _noting_faults(case, outcome):
                stamp = self._stamp(case)
                if folder.is_current(case.name, stamp, {extra for extra, wanted in extras.items() if wanted}):
                    outcome.skipped.append(case.name)
                else:
                    pending.append((case, stamp))
        try:
            self._run(pending, folder, outcome, log)
        finally:
            outcome.volumes = folder.write_table(log)
        for stale in outcome.faults.keys() & set(outcome.volumes.get("case", ())):
            outcome.faults[stale] += " The mask of an earlier run has been left as it is."
        return outcome

    def _stamp(self, case: Case) -> str:
        models = [model.fingerprint for model in self._ensemble.models]
        frames = {sequence: file.frame for sequence, file in case.images.items()}
        files = [*(file.path for file in case.images.values()), *filter(None, [case.brain_mask])]
        places = [path.resolve() for path in files]  # unpacked together, two files can share size and times
        return fingerprint(files, (models, places, frames, self._preset, self._renumbering))

    def _run(
        self, pending: Sequence[tuple[Case, str]], folder: OutputFolder, outcome: Outcome, log: Callable
    ) -> None:
        """While the networks work on one case, a thread reads the next and another writes the last."""

        def write(case: Case, stamp: str, scans: Scans, votes: list[Vote]) -> None:
            missing = " ".join(name for name in self._ensemble.sequences if name not in scans.images)
            models = " + ".join(model.name for model in self._ensemble.models)
            facts = {"missing": missing, "model": models, "preset": self._preset}
            with _noting_faults(case, outcome):
                folder.write(case.name, stamp, self._finish(scans, votes), facts)
                outcome.written.append(case.name)
            if case.name not in outcome.faults:
                log(f"Segmented {case.name}" + (f", without {missing}" if missing else ""))

        console = Console(stderr=True)
        writing: Future[None] | None = None
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
            readings = (reader.submit(self._read, case, folder) for case, _ in pending)
            following = next(readings, None)
            hidden = not (pending and console.is_terminal)
            for case, stamp in track(pending, "Segmenting", console=console, transient=True, disable=hidden):
                assert following
                current, following = following, next(readings, None)
                with _noting_faults(case, outcome):
                    scans, inputs = current.result()
                    votes = self._predict(inputs)
                if case.name not in outcome.faults:
                    if writing:
                        writing.result()
                    writing = writer.submit(write, case, stamp, scans, votes)
            if writing:
                writing.result()

    def _read(self, case: Case, folder: OutputFolder) -> tuple[Scans, list[Prepared]]:
        scans = read_scans(case)
        self._ensemble.check_complete(scans)
        if self._skull_check:
            self._ensemble.check_skull(scans)
        folder.refuse_to_replace(case.name, scans)
        return scans, [model.prepare(scans) for model in self._ensemble.models]

    def _predict(self, inputs: Sequence[Prepared]) -> list[Vote]:
        return [
            Vote(model, one, [tiler.predict(one.image, one.tissue, self._preset) for tiler in model.tilers])
            for model, one in zip(self._ensemble.models, inputs, strict=True)
        ]

    def _finish(self, scans: Scans, votes: Sequence[Vote]) -> Segmentation:
        mask, probabilities = self._ensemble.merge(votes, self._probabilities)
        disagreement = self._ensemble.disagreement(votes, mask) if self._disagreement else None
        regions = self._ensemble.labels.regions
        return Segmentation(scans, mask, regions, self._renumbering, probabilities, disagreement)


@contextmanager
def _noting_faults(case: Case, outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        outcome.faults[case.name] = str(error)
    except OSError as error:
        outcome.faults[case.name] = f"{error}. Check the path, its permissions and the free space."
    except Exception as error:  # whatever it is, the other cases go on
        cause = f"It failed unexpectedly ({type(error).__name__}: {str(error)[:300]})."
        outcome.faults[case.name] = (
            TOO_LITTLE_MEMORY if lacks_memory(error) else f"{cause} Look at its scans, and at the model."
        )


def _device(name: str | None) -> torch.device:
    gpus = gpu_count()
    known = ["cpu", *["cuda"][:gpus], *(f"cuda:{index}" for index in range(gpus))]
    if name is not None and name not in known:
        raise InputError(f"--device {name} is not on this machine. Choose from: {', '.join(known)}.")
    return torch.device(name or ("cuda" if gpus else "cpu"))
