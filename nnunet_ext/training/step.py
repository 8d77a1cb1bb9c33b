"""One update of the weights."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nnunet_ext.training.recipes import Recipe

_MAX_GRADIENT_NORM = 12  # nnU-Net's


def make_optimiser(network: nn.Module, recipe: Recipe, *, fused: bool) -> torch.optim.Optimizer:
    options: dict[str, Any] = {"lr": recipe.learning_rate, "weight_decay": recipe.weight_decay}
    if fused:
        options["fused"] = True
    if recipe.optimiser == "adamw":
        return torch.optim.AdamW(network.parameters(), **options)
    optimiser = torch.optim.SGD(network.parameters(), momentum=0.99, nesterov=True, **options)
    for (
        parameter
    ) in network.parameters():  # fused SGD leaves these uninitialised if its first step is skipped
        optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimiser


def backward_in_passes(
    network: nn.Module,
    loss: Callable[[Any, Any], Tensor],
    images: Tensor,
    targets: Sequence[Tensor],
    *,
    passes: int,
    scaler: torch.amp.GradScaler | None,
    forward_context: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Tensor:
    """Accumulate the gradient of the batch's mean loss, in `passes` parts. Returns that loss."""
    total = images.new_zeros(())
    for index in range(passes):
        part = slice(index * len(images) // passes, (index + 1) * len(images) // passes)
        hold_back = isinstance(network, DistributedDataParallel) and part.stop < len(images)
        with network.no_sync() if hold_back else nullcontext():  # type: ignore[operator]
            with forward_context():
                value = loss(network(images[part]), [target[part] for target in targets])
            value = value * (len(images[part]) / len(images))
            (scaler.scale(value) if scaler else value).backward()
        total += value.detach()
    return total


def apply_gradients(optimiser: torch.optim.Optimizer, scaler: torch.amp.GradScaler | None) -> None:
    """Clip the gradients as nnU-Net does and step, unless they are not finite."""
    if scaler:
        scaler.unscale_(optimiser)
    finite = nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], _MAX_GRADIENT_NORM).isfinite()
    if scaler:
        scaler.step(optimiser)
        scaler.update()
    elif optimiser.defaults.get("fused"):
        # The flag by which GradScaler has a fused optimiser skip a step, without waiting for the GPU.
        optimiser.found_inf = (~finite).float()  # type: ignore[attr-defined]
        optimiser.step()
    elif finite:
        optimiser.step()
