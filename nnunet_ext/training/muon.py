"""The Muon optimiser (Jordan et al., 2024), for convolutions.

Torch's own takes only 2D parameters, needs a second optimiser for the others, and computes in bf16, which is
slow on many processors.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_MOMENTUM = 0.9
_QUINTIC = (3.4445, -4.775, 2.0315)  # the authors' polynomial
_ITERATIONS = 5
_ADAM_RMS = 0.2  # scaled to the size of AdamW's updates, both can share a rate (Liu et al., 2025)
_FEWEST_OUTPUTS = 8


class Muon(torch.optim.Optimizer):
    """Steps each layer's weights along their orthogonalised momentum.

    Biases, norms and layers with very few outputs, such as heads, get AdamW.

    Attributes:
        found_inf: As in torch's fused optimisers, 1 on the weights' device makes a step change nothing.
    """

    found_inf: Tensor | None = None

    def __init__(self, parameters: Iterable[Tensor], *, lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "fused": True})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
            others: list[Tensor] = []
            for parameter in group["params"]:
                if parameter.grad is not None:
                    is_matrix = parameter.ndim > 1 and len(parameter) >= _FEWEST_OUTPUTS
                    (by_shape[parameter.shape] if is_matrix else others).append(parameter)
            for matrices in by_shape.values():
                self._step_matrices(matrices, group["lr"], group["weight_decay"])
            self._step_others(others, group["lr"], group["weight_decay"])

    def _step_matrices(self, parameters: Sequence[Any], rate: float, decay: float) -> None:
        taken = parameters[0].new_ones(()) if self.found_inf is None else 1 - self.found_inf
        sound, share, kept = taken.bool(), taken * (1 - _MOMENTUM), 1 - taken * (rate * decay)
        directions = []
        for parameter in parameters:
            state = self.state[parameter]
            if not state:
                state["momentum"] = torch.zeros_like(parameter)
            gradient = parameter.grad.where(sound, 0)
            momentum = state["momentum"].lerp_(gradient, share)
            directions.append(gradient.lerp_(momentum, _MOMENTUM).movedim(1, -1))  # Nesterov's
        stacked = torch.stack(directions)  # channels last, as the weights are
        # Where CUDA is set to round fp32 products to TF32, the iteration would blow up.
        updates = orthogonalise(stacked.flatten(2).double() if stacked.is_cuda else stacked.flatten(2))
        size = rate * _ADAM_RMS * max(updates.shape[1:]) ** 0.5
        for parameter, update in zip(parameters, updates.to(stacked).reshape(stacked.shape), strict=True):
            parameter.mul_(kept).addcmul_(update.movedim(-1, 1), taken, value=-size)

    def _step_others(self, parameters: list[Any], rate: float, decay: float) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state.update(mean=torch.zeros_like(parameter), square=torch.zeros_like(parameter))
                state["step"] = parameter.new_zeros(())
        means, squares, steps = ([state[key] for state in states] for key in ("mean", "square", "step"))
        gradients = [parameter.grad for parameter in parameters]
        adamw(
            *(parameters, gradients, means, squares, [], steps),
            fused=True,
            found_inf=self.found_inf,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )


def orthogonalise(matrices: Tensor) -> Tensor:
    """Move each (batch, rows, columns) matrix's singular values near 1, by Newton-Schulz iteration.

    It iterates on the small Gram matrix, so the wide one is multiplied only twice.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp_min(1e-12)
    gram = matrices @ matrices.mT
    total = factor = _factor(gram)
    for _ in range(_ITERATIONS - 1):
        gram = factor @ gram @ factor
        factor = _factor(gram)
        total = factor @ total
    return total @ matrices


def _factor(gram: Tensor) -> Tensor:
    """What one iteration multiplies the matrix by."""
    factor = torch.baddbmm(gram, gram, gram, beta=_QUINTIC[1], alpha=_QUINTIC[2])
    factor.diagonal(dim1=1, dim2=2).add_(_QUINTIC[0])
    return factor
