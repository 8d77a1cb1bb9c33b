"""`nnunet-ext plan`."""

import json
from typing import Annotated

import typer
from typer import Option

lazy from nnunet_ext.experiments.plans import derive_plans
lazy from nnunet_ext.training.geometry import in_array_order
lazy from nnunet_ext.training.settings import Settings


def plan(
    dataset: Annotated[str, typer.Argument(help="The dataset's ID or name.")],
    name: Annotated[str, Option(help="The new plans' name, for -p.")],
    parent: Annotated[str, Option("--from", help="The plans to start from.")] = "nnUNetPlans",
    epochs: Annotated[int | None, Option(help="Epochs to train.")] = None,
    iterations: Annotated[int | None, Option(help="Steps in an epoch.")] = None,
    minutes: Annotated[float | None, Option(help="Train for this long, in place of --epochs.")] = None,
    patch_size: Annotated[tuple[int, int, int] | None, Option(metavar="Z Y X", help="In voxels.")] = None,
    batch_size: Annotated[int | None, Option(help="Patches in a step. A large batch is accumulated.")] = None,
    learning_rate: Annotated[float | None, Option(help="The first rate, in place of the recipe's.")] = None,
    seed: Annotated[int | None, Option(help="Seed of the first weights and the patches.")] = None,
    precision: Annotated[str | None, Option(help="auto, bf16, fp16 or fp32.")] = None,
    mirroring: Annotated[bool | None, Option(help="Average eight mirrored passes when predicting.")] = None,
    recipe: Annotated[str | None, Option(help="default, paper or nnunet.")] = None,
    widths: Annotated[
        tuple[int, int, int, int, int] | None,
        Option(metavar="W1 W2 W3 W4 W5", help="TACA-RNet's encoder widths."),
    ] = None,
    swin_width: Annotated[int | None, Option(help="The first width of the Swin networks.")] = None,
    checkpointing: Annotated[bool | None, Option(help="Swin networks: trade time for memory.")] = None,
    modality_dropout: Annotated[
        float | None,
        Option(help="Leave out each sequence with this probability (try 0.2), to learn to do without it."),
    ] = None,
) -> None:
    """Write a plans file with a budget or other settings. It reuses the preprocessed data."""
    options = locals()
    chosen = {key: options[key] for key in Settings.model_fields if options[key] is not None}
    path = derive_plans(dataset, name, chosen, parent=parent)
    plans = json.loads(path.read_bytes())
    planned = plans["configurations"].get("3d_fullres", {}).get("patch_size")
    if patch_size and planned and planned != in_array_order(patch_size, plans):
        typer.echo(f"The patch is rounded up to {planned} for every trainer, so that the U-Net can halve it.")
    typer.echo(f"Wrote {path}. Train with:\n  nnUNetv2_train {dataset} 3d_fullres 0 -tr TRAINER -p {name}")
