"""What every trainer's network owes nnU-Net."""

import os
import subprocess
import sys

import pytest
import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from benchmarks.plain_layers import InTorchLayers
from nnunet_ext.networks import precision
from nnunet_ext.trainers import TRAINERS
from tests.networks.tools import DEVICES, exact, gradient, relative_error, remove_kinks
from tests.training.tools import build_network

PAPERS = ["TacaRNetTrainer", "ECATBraTSTrainer"]
OURS = ["TacaRNetPlusTrainer", "FastUNetTrainer"]
COMPARATORS = ["SegResNetTrainer", "UNETRTrainer", "SwinUNETRTrainer", "CATBraTSTrainer"]


@pytest.fixture(scope="module")
def process_group():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.parametrize("name", TRAINERS)
def test_every_parameter_gets_a_gradient_under_ddp(name, process_group):
    network = DistributedDataParallel(build_network(name, inputs=2, outputs=5, patch=(16, 32, 24), deep=True))
    outputs = network(torch.randn(1, 2, 16, 32, 24))
    assert outputs[0].shape == (1, 5, 16, 32, 24)
    assert {output.dtype for output in outputs} == {torch.float32}
    sum(output.square().mean() for output in outputs).backward()
    assert [key for key, parameter in network.named_parameters() if parameter.grad is None] == []
    if name in PAPERS + OURS:
        assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("name", PAPERS)
def test_no_weight_is_cut_off_from_the_loss(name):
    network = build_network(name, precision="fp32")
    network(torch.randn(2, 4, 32, 32, 64)).square().mean().backward()
    assert [
        key for key, value in network.named_parameters() if "weight" in key and not value.grad.any()
    ] == []


@pytest.mark.parametrize("name", [*PAPERS, *COMPARATORS, "TacaRNetPlusTrainer"])
@pytest.mark.parametrize("patch", [(128, 112, 160), (40, 56, 40), (9, 33, 17)])
def test_any_patch_size_works(name, patch):
    # Real arithmetic is worth its time for the papers' networks; shapes alone show the others' padding.
    device = "cpu" if name in PAPERS else "meta"
    network = build_network(name, inputs=1, outputs=2, patch=patch).to(device).eval()
    with torch.no_grad():
        assert network(torch.randn(1, 1, *patch, device=device)).shape == (1, 2, *patch)


def test_padding_does_not_move_the_image():
    network, image = build_network("TacaRNetTrainer"), torch.randn(1, 4, 20, 32, 27)
    assert torch.equal(
        network(image), network(torch.nn.functional.pad(image, (0, 5, 0, 0, 0, 12)))[..., :20, :, :27]
    )


@pytest.mark.parametrize("name", PAPERS + OURS)
@pytest.mark.parametrize(
    ("device", "chosen"),
    [("cpu", "auto"), *(pytest.param("cuda", chosen, marks=pytest.mark.cuda) for chosen in ("auto", "fp16"))],
)
def test_the_fast_path_agrees_with_plain_fp32(name, device, chosen):
    fast = build_network(name, precision=chosen, deep=True).to(device)
    plain = InTorchLayers(fast)
    image = torch.randn(2, 4, 32, 64, 64, device=device)
    with exact():
        found, expected = (torch.cat([o.flatten() for o in network(image)]) for network in (fast, plain))
        assert relative_error(found, expected) < 0.04
        if chosen == "auto":  # fp16 needs the trainer's loss scaling
            assert torch.cosine_similarity(gradient(fast, found), gradient(plain, expected), dim=0) > 0.98


@pytest.mark.parametrize("name", PAPERS + OURS)
@pytest.mark.parametrize("device", DEVICES)
def test_in_fp32_outputs_and_gradients_are_those_of_torch_s_layers(name, device, monkeypatch):
    fast = build_network(name, precision="fp32", deep=True).to(device)
    for parameter in fast.parameters():  # some start at 0, which would hide the layers before them
        parameter.data += 0.01 * torch.randn_like(parameter)
    remove_kinks(fast, monkeypatch)
    plain = InTorchLayers(fast)
    image = torch.randn(1, 4, 32, 64, 64, device=device)
    with exact():
        found, expected = (torch.cat([o.flatten() for o in network(image)]) for network in (fast, plain))
        assert relative_error(found, expected) < 1e-4
        assert relative_error(gradient(fast, found), gradient(plain, expected)) < 1e-3


@pytest.mark.parametrize("device", DEVICES)
def test_the_network_overrides_its_caller_s_autocast(device):
    network, image = (
        build_network("TacaRNetTrainer", precision="fp32").to(device),
        torch.randn(1, 4, 16, 32, 16),
    )
    with torch.autocast(device):
        inside = network(image.to(device))
    assert torch.equal(inside, network(image.to(device)))


def test_precision_follows_the_hardware(monkeypatch):
    def chosen(device):
        names = ("auto", "bf16", "fp16", "fp32")
        return [str(precision.compute_dtype(name, torch.device(device)))[6:] for name in names]

    monkeypatch.setattr(precision, "_CPU_HAS_BF16", True)
    assert chosen("cpu") == ["bfloat16", "bfloat16", "bfloat16", "float32"]
    monkeypatch.setattr(precision, "_CPU_HAS_BF16", False)
    assert chosen("cpu") == ["float32"] * 4
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    assert chosen("cuda") == ["bfloat16", "bfloat16", "float16", "float32"]
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    assert chosen("cuda") == ["float16", "float16", "float16", "float32"]


def test_a_processor_without_bf16_computes_in_fp32():
    script = "from nnunet_ext.networks.precision import *; print(compute_dtype('auto', torch.device('cpu')))"
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=limited).strip() == b"torch.float32"


@pytest.mark.parametrize("name", PAPERS + OURS)
def test_compiles_as_one_graph_with_the_same_result(name):
    network = build_network(name, precision="fp32", deep=True, checkpointing=True)
    image = torch.randn(2, 4, 32, 32, 64)
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager", dynamic=False)
    found, expected = (torch.cat([o.flatten() for o in run(image)]) for run in (compiled, network))
    assert relative_error(found, expected) < 1e-4
    assert relative_error(gradient(network, found), gradient(network, expected)) < 0.01


@pytest.mark.parametrize("residual", [False, True])
def test_fast_unet_s_weights_load_into_the_stock_network(residual):
    fast = build_network("FastUNetTrainer", precision="fp32", residual=residual)
    for parameter in fast.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    stock = build_network(nnUNetTrainer, residual=residual)
    stock.load_state_dict(fast.state_dict())
    image = torch.randn(1, 4, 32, 32, 32)
    assert relative_error(fast(image), stock(image)) < 1e-4
    assert not any(isinstance(layer, torch.nn.InstanceNorm3d) for layer in fast.modules())
