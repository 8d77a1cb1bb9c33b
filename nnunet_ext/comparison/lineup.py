"""Which runs form a model, which model is the baseline, and on which folds they can be paired."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dataset_conversion.errors import InputError
from nnunet_ext.comparison.runs import Fold, Run
from nnunet_ext.evaluation.folders import listed

_STOCK_TRAINERS = ("BaselineUNetTrainer", "nnUNetTrainer")


@dataclass(frozen=True)
class Model:
    """The runs that differ only in their seed."""

    name: str
    runs: tuple[Run, ...]

    @property
    def lead(self) -> Run:
        """The run that has got furthest. It stands for what all of them share."""
        return max(self.runs, key=lambda run: len(run.folds))

    @property
    def is_stock(self) -> bool:
        """Whether it is nnU-Net's own, variants such as `nnUNetTrainer_250epochs` included."""
        return self.lead.trainer.startswith(_STOCK_TRAINERS)

    def folds(self, numbers: Sequence[int]) -> list[Fold]:
        return [run.folds[number] for run in self.runs for number in numbers]

    def budget(self, numbers: Sequence[int]) -> str:
        """What the training was allowed, in words. Equal words are equal budgets."""
        folds = self.folds(numbers)
        if minutes := self.lead.settings.minutes:
            return f"{minutes:g} min on {' and '.join(sorted({str(fold.device) for fold in folds}))}"
        steps = sorted({fold.steps or 0 for fold in folds})
        return " or ".join(f"{count:,} steps" for count in steps) if all(steps) else "an unknown budget"


@dataclass(frozen=True)
class Lineup:
    """Models that have all finished `folds`, with the same cases in each. The baseline is first."""

    models: tuple[Model, ...]
    folds: tuple[int, ...]
    left_out: tuple[Run, ...]

    @property
    def baseline(self) -> Model:
        return self.models[0]


def line_up(runs: Sequence[Run], baseline: str | None, only: Sequence[str]) -> Lineup:
    models = _pool([run for run in runs if run.folds])
    chosen = [model for name in only for model in _matching(models, name)] or models
    candidates = [model for model in models if model.is_stock or model in chosen]
    reference = _named_baseline(models, baseline) if baseline else _default_baseline(candidates)
    others = [model for model in models if model in chosen and model is not reference]
    paired = [reference, *(model for model in others if model.lead.folds.keys() & reference.lead.folds)]
    folds = set.intersection(*(set(model.lead.folds) for model in paired))
    if not folds:
        finished = "; ".join(f"{model.name} has {fold_words(list(model.lead.folds))}" for model in paired)
        raise InputError(
            f"No fold is finished for every model: {finished}. Train the missing folds, or choose "
            "with --model."
        )
    complete = [replace(model, runs=_seeds(model, folds)) for model in paired]
    used = [run for model in complete for run in model.runs]
    for number in sorted(folds):
        _require_same_cases(used, number)
    wanted = [run for model in (reference, *others) for run in model.runs]
    left_out = [run for run in runs if run not in used and (run in wanted or not (only or run.folds))]
    return Lineup(tuple(complete), tuple(sorted(folds)), tuple(left_out))


def fold_words(numbers: Sequence[int]) -> str:
    if not numbers:
        return "no fold"
    return f"fold{'s' if len(numbers) > 1 else ''} {', '.join(map(str, sorted(numbers)))}"


def _seeds(model: Model, folds: set[int]) -> tuple[Run, ...]:
    """The runs that have these folds. A repeat would pass for a second seed that agrees with the first."""
    runs = [run for run in model.runs if folds <= run.folds.keys()]
    return tuple(run for index, run in enumerate(runs) if not any(map(run.repeats, runs[:index])))


def _pool(runs: Sequence[Run]) -> list[Model]:
    """Group runs by recipe, and give each group the shortest name that tells it from the others."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.recipe].append(run)
    models = []
    for group in groups.values():
        run = group[0]
        rivals = [other[0] for other in groups.values() if other[0].trainer == run.trainer]
        plans = "/".join(member.plans_name for member in group)
        details = [plans] if len({rival.plans_name for rival in rivals}) > 1 else []
        details += [run.configuration] if len({rival.configuration for rival in rivals}) > 1 else []
        models.append(
            Model(f"{run.trainer} ({', '.join(details)})" if details else run.trainer, tuple(group))
        )
    return models


def _matching(models: Sequence[Model], name: str) -> list[Model]:
    """The models that have `name` as their own, their trainer's or a results folder's."""

    def names(model: Model) -> set[str]:
        folders = [text for run in model.runs for text in (run.name, f"{run.trainer}__{run.plans_name}")]
        return {text.lower() for text in (model.name, model.lead.trainer, *folders)}

    if found := [model for model in models if name.strip().rstrip("/").lower() in names(model)]:
        return found
    known = ", ".join(model.lead.name for model in models)
    raise InputError(f"No model named {name!r} has a finished fold. Choose from: {known}.")


def _named_baseline(models: Sequence[Model], name: str) -> Model:
    found = _matching(models, name)
    if len(found) > 1:
        names = ", ".join(model.lead.name for model in found)
        raise InputError(f"--baseline {name} fits several models. Give one of: {names}.")
    return found[0]


def _default_baseline(models: Sequence[Model]) -> Model:
    """Stock nnU-Net: at the budget that most other models had, then as near to its defaults as there is."""
    budgets = {model.name: model.budget(list(model.lead.folds)) for model in models}
    popularity = Counter(budgets[model.name] for model in models if not model.is_stock)
    return max(
        models,
        key=lambda model: (
            model.is_stock,
            popularity[budgets[model.name]],
            model.lead.trainer in _STOCK_TRAINERS,
            model.lead.configuration == "3d_fullres",
            "PlainConvUNet" in str(model.lead.planned.get("architecture")),
            model.lead.plans_name == "nnUNetPlans",
            len(model.lead.folds),
        ),
    )


def _require_same_cases(runs: Sequence[Run], number: int) -> None:
    validated = [(run.name, run.folds[number].cases) for run in runs]
    records = [(run.name, run.folds[number].record.get("training_cases")) for run in runs]
    trained = [(name, frozenset(cases)) for name, cases in records if cases]
    for role, sets in (("validation", validated), ("training", trained)):
        for name, cases in sets[1:]:
            if odd := sorted(cases ^ sets[0][1]):
                raise InputError(
                    f"{sets[0][0]} and {name} cannot be paired: fold {number} holds different {role} cases "
                    f"(in only one of them: {listed(odd, 5)}). Train both with the "
                    "same splits_final.json, or leave one out by naming others with --model and --baseline."
                )
