"""One update of the weights."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nnunet_ext.training.muon import Muon
from nnunet_ext.training.recipes import Recipe

Batch = dict[str, Any]  # nnU-Net's: the images under "data", and a list under "target"

_MAX_GRADIENT_NORM = 12  # nnU-Net's


def make_optimiser(network: nn.Module, recipe: Recipe, *, fused: bool) -> torch.optim.Optimizer:
    options: dict[str, Any] = {"lr": recipe.learning_rate, "weight_decay": recipe.weight_decay}
    if recipe.optimiser == "muon":
        return Muon(network.parameters(), **options)
    if fused:
        options["fused"] = True
    if recipe.optimiser == "adamw":
        return torch.optim.AdamW(network.parameters(), **options)
    optimiser = torch.optim.SGD(network.parameters(), momentum=0.99, nesterov=True, **options)
    # Fused SGD leaves these uninitialised if its first step is skipped.
    for parameter in network.parameters():
        optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimiser


def split_batch(batch: Batch, passes: int) -> list[Batch]:
    """Deal the patches out in turn, since those centred on the foreground come last in a batch."""
    return [
        {
            "data": batch["data"][first::passes],
            "target": [target[first::passes] for target in batch["target"]],
        }
        for first in range(passes)
    ]


def accumulate(
    network: nn.Module,
    loss: Callable[[Any, Any], Tensor],
    parts: Sequence[Batch],
    scaler: torch.amp.GradScaler | None = None,
    forward_context: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Tensor:
    """Add up the gradient of the mean loss over all the parts' patches. Returns that loss."""
    patches = sum(len(part["data"]) for part in parts)
    total = parts[0]["data"].new_zeros(())
    for part in parts:
        hold_back = isinstance(network, DistributedDataParallel) and part is not parts[-1]
        with network.no_sync() if hold_back else nullcontext():  # type: ignore[operator]
            with forward_context():
                value = loss(network(part["data"]), part["target"]) * (len(part["data"]) / patches)
            # A loss that is not finite may have a finite gradient. This way every rank skips the step.
            guarded = value * torch.where(value.isfinite(), 1.0, torch.nan)
            (scaler.scale(guarded) if scaler else guarded).backward()
        total += value.detach()
    return total


@contextmanager
def finite_statistics(network: nn.Module) -> Iterator[None]:
    """Take back what a batch that is not finite does to batch norm's running statistics."""
    statistics = [(buffer, buffer.clone()) for buffer in network.buffers() if buffer.is_floating_point()]
    yield
    for buffer, before in statistics:
        torch.where(buffer.isfinite(), buffer, before, out=buffer)


def apply_gradients(optimiser: torch.optim.Optimizer, scaler: torch.amp.GradScaler | None) -> Tensor:
    """Clip the gradients as nnU-Net does and step, unless they are not finite. Returns whether they are.

    An overflow does not count while the scaler can still lower its scale.
    """
    if scaler:
        scaler.unscale_(optimiser)
    finite = nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], _MAX_GRADIENT_NORM).isfinite()
    if scaler:
        scaler.step(optimiser)
        scaler.update()
        return finite | (scaler.scale(torch.ones((), device=finite.device)) > 1)
    if optimiser.defaults.get("fused"):
        # The flag by which GradScaler has a fused optimiser skip a step, without waiting for the GPU.
        optimiser.found_inf = (~finite).float()  # type: ignore[attr-defined]
        optimiser.step()
    elif finite:
        optimiser.step()
    return finite
