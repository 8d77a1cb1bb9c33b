"""The `nnunet_ext` block of a plans file.

nnU-Net gives a trainer no arguments, and builds the network for prediction from the class and the plans
alone. So everything that a user can set lives here, and travels with the model in its `plans.json`.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from dataset_conversion.errors import InputError

PLANS_KEY = "nnunet_ext"

Precision = Literal["auto", "bf16", "fp16", "fp32"]
RecipeName = Literal["default", "paper", "nnunet"]

_Side = Annotated[int, Field(ge=8, le=1024)]
_Width = Annotated[int, Field(ge=4, le=2048, multiple_of=4)]


class Settings(BaseModel):
    """What a user chose. `None` leaves the choice to the recipe."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    epochs: int | None = Field(None, ge=1, le=1_000_000)
    iterations: int | None = Field(None, ge=1, le=1_000_000)
    minutes: float | None = Field(None, gt=0, le=1_000_000)
    patch_size: tuple[_Side, _Side, _Side] | None = None
    batch_size: int | None = Field(None, ge=1, le=4096)
    learning_rate: float | None = Field(None, gt=0, le=1)
    seed: int | None = Field(None, ge=0, lt=2**31)
    precision: Precision = "auto"
    mirroring: bool = True
    recipe: RecipeName = "default"
    widths: tuple[_Width, _Width, _Width, _Width, _Width] | None = None
    swin_width: int = Field(48, ge=12, le=384, multiple_of=12)
    checkpointing: bool = False
    modality_dropout: float = Field(0.0, ge=0, le=0.9)

    @model_validator(mode="after")
    def _one_length(self) -> Settings:
        if self.minutes is not None and self.epochs is not None:
            raise ValueError("--minutes and --epochs both set the length of training: give one of them")
        return self

    @property
    def has_budget(self) -> bool:
        """Whether training is not nnU-Net's 1000 epochs of 250 steps."""
        return (self.epochs, self.iterations, self.minutes) != (None, None, None) or self.recipe == "paper"

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Settings:
        """Validate `values`, naming each bad one as its command-line option."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = [
                f"--{str(fault['loc'][0]).replace('_', '-')} {fault['input']}: {fault['msg']}"
                if fault["loc"]
                else fault["msg"].removeprefix("Value error, ")
                for fault in error.errors()
            ]
            raise InputError("Bad setting. " + "; ".join(faults) + ".") from None

    @classmethod
    def from_plans(cls, plans: Mapping[str, Any]) -> Settings:
        """The settings of a loaded plans file; stock plans give the defaults."""
        return cls.parse(plans.get(PLANS_KEY, {}))
