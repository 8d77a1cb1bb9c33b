"""The size of a run's network, counted without doing its arithmetic."""

import contextlib
import io
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name
from nnunetv2.utilities.label_handling.label_handling import determine_num_input_channels
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from torch.utils.flop_counter import FlopCounterMode

from nnunet_ext.comparison.runs import Run


def count_network(run: Run, dataset_json: Mapping[str, Any]) -> tuple[int, int]:
    """Parameters, and FLOPs for one patch, of the network as nnU-Net's predictor builds it.

    Convolutions and matrix products count, at two FLOPs for a multiply-add.
    """
    plans = PlansManager(run.plans)
    configuration = plans.get_configuration(run.configuration)
    inputs = determine_num_input_channels(plans, configuration, dataset_json)
    outputs = plans.get_label_manager(dataset_json).num_segmentation_heads
    # The search tells every folder that it looks in, and imports trainers that have warnings of their own.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trainer = recursive_find_trainer_class_by_name(run.trainer)
    # Not built on the meta device: constructors may read the values of the tensors that they make.
    network = trainer.build_network_architecture(
        plans, configuration, inputs, outputs, enable_deep_supervision=False
    )
    network = network.to("meta").eval().requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        network(torch.empty(1, inputs, *configuration.patch_size, device="meta"))
    return sum(parameter.numel() for parameter in network.parameters()), counter.get_total_flops()
