"""The trainers that nnU-Net can find. A name is stored in every checkpoint, so it never changes."""

from nnunet_ext.trainers import comparators, e_catbrats, plus, taca_rnet, unet
from nnunet_ext.trainers.budgeted import BudgetedTrainer

TRAINERS: dict[str, type[BudgetedTrainer]] = {
    name: value
    for module in (plus, taca_rnet, e_catbrats, comparators, unet)
    for name, value in vars(module).items()
    if isinstance(value, type)
    and issubclass(value, BudgetedTrainer)
    and value.__module__ == module.__name__
    and not name.startswith("_")
}
