"""How long training lasts, how far it has come, and the learning rate that follows."""

import math
from dataclasses import dataclass


@dataclass
class Progress:
    """Training done so far. Checkpoints hold it, so a continued run keeps its place in the schedule."""

    steps: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Budget:
    """`epochs` of `iterations` steps, or else `minutes` of training steps.

    Attributes:
        stepwise: Move through the schedule with every step. nnU-Net itself moves once an epoch.
    """

    epochs: int
    iterations: int
    minutes: float | None = None
    stepwise: bool = True

    def spent(self, progress: Progress) -> float:
        """The share of the budget that is used, from 0 to 1."""
        if self.minutes is not None:
            return min(progress.seconds / (60 * self.minutes), 1.0)
        epochs = progress.steps / self.iterations if self.stepwise else progress.steps // self.iterations
        return min(epochs / self.epochs, 1.0)


def steady(steps: int) -> float:
    return 1.0


def ease(steps: int) -> float:
    """From step 4,000 fall as one over the root: a long run wants a lower rate."""
    return min(1.0, math.sqrt(4000 / (steps + 1)))


def polynomial(spent: float) -> float:
    """nnU-Net's decay, as a factor of the first rate."""
    return (1 - spent) ** 0.9


def cosine(spent: float) -> float:
    """One period of cosine annealing to zero, as a factor of the first rate."""
    return (1 + math.cos(math.pi * spent)) / 2
