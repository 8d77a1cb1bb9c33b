import json
import pickle
import signal
from pathlib import Path

import pytest
import torch
from nnunetv2.run.load_pretrained_weights import load_pretrained_weights
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from torch import distributed

from nnunet_ext.trainers import TRAINERS, budgeted
from nnunet_ext.training import compilation, loop
from nnunet_ext.training.intensity import NNUNET_INTENSITY, SCALE_BY_A_TENTH, SHIFT_BY_A_TENTH
from nnunet_ext.training.schedule import Budget, Progress
from tests.networks.tools import DEVICES, relative_error, remove_kinks
from tests.training.tools import DATASET, LABELS, before_step, build_network, make_plans, make_trainer, ready


def weights(trainer):
    return torch.cat([parameter.detach().flatten() for parameter in trainer.network.parameters()])


def checkpoint(trainer, name="final"):
    return torch.load(Path(trainer.output_folder, f"checkpoint_{name}.pth"), weights_only=False)


def test_names_are_frozen_and_classes_pickle():
    taca = "axial coronal sagittal noASPP noCFP noARA noMSCF onlyTACR onlyPD"
    ecat = "groups2 noAttention noShuffle noShuffleNoAttention"
    plain = "TacaRNetPlus TacaRNet ECATBraTS SegResNet UNETR SwinUNETR CATBraTS BaselineUNet FastUNet"
    assert set(TRAINERS) == {
        *(f"TacaRNetTrainer_{suffix}" for suffix in taca.split()),
        *(f"ECATBraTSTrainer_{suffix}" for suffix in ecat.split()),
        *(f"{name}Trainer" for name in plain.split()),
    }
    assert all(pickle.loads(pickle.dumps(trainer)) is trainer for trainer in TRAINERS.values())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "name", ["TacaRNetPlusTrainer", "TacaRNetTrainer", "ECATBraTSTrainer", "FastUNetTrainer"]
)
def test_trains_on_every_kind_of_label(name, labels, device):
    trainer = ready(name, labels=labels, device=device, epochs=1, iterations=2)
    before = weights(trainer)
    trainer.run_training()
    assert not torch.equal(weights(trainer), before)
    stored = checkpoint(trainer)
    assert {value.dtype for value in stored["network_weights"].values()} <= {torch.float32, torch.int64}
    assert abs(stored["logging"]["val_losses"][0]) < 20


@pytest.mark.parametrize("recipe", ["default", "paper", "nnunet"])
@pytest.mark.parametrize(
    "name", ["TacaRNetPlusTrainer", "TacaRNetTrainer", "ECATBraTSTrainer", "SegResNetTrainer"]
)
def test_every_recipe_runs(name, recipe):
    trainer = make_trainer(name, recipe=recipe, epochs=1, iterations=1, patch_size=[16] * 3, batch_size=1)
    trainer.run_training()
    assert json.loads(Path(trainer.output_folder, "run.json").read_text())["steps"] == 1
    own = "Muon" if (name, recipe) == ("TacaRNetPlusTrainer", "default") else "AdamW"
    assert type(trainer.optimizer).__name__ == ("SGD" if recipe == "nnunet" else own)


@pytest.mark.parametrize(
    ("name", "options", "rate", "decay", "at_a_quarter"),
    [
        ("TacaRNetTrainer", {}, 1e-3, 1e-2, 0.75**0.9),
        ("TacaRNetPlusTrainer", {}, 6e-3, 0.1, 0.75**0.9 * (4000 / 62_501) ** 0.5),
        ("ECATBraTSTrainer", {}, 5e-5, 1e-5, (2 + 2**0.5) / 4),
        ("ECATBraTSTrainer", {"recipe": "nnunet"}, 1e-2, 3e-5, 0.75**0.9),
        ("SegResNetTrainer", {"recipe": "paper"}, 5e-5, 1e-5, (2 + 2**0.5) / 4),
        ("TacaRNetTrainer", {"learning_rate": 0.02}, 0.02, 1e-2, 0.75**0.9),
        ("BaselineUNetTrainer", {"learning_rate": 0.02, "recipe": "paper"}, 1e-2, 3e-5, 0.75**0.9),
    ],
)
def test_optimisers_and_schedules(name, options, rate, decay, at_a_quarter):
    trainer = ready(name, **options)
    assert (trainer.budget.epochs, trainer.budget.iterations) == (1000, 250)
    trainer.progress = Progress(steps=62_500)
    trainer.lr_scheduler.step()
    group = trainer.optimizer.param_groups[0]
    assert (group["lr"], group["weight_decay"]) == pytest.approx((rate * at_a_quarter, decay))


def test_paper_recipes_are_as_written():
    taca, ecat = (ready(name, recipe="paper") for name in ("TacaRNetTrainer", "ECATBraTSTrainer"))
    saved = [trainer.plans_manager.plans["configurations"]["3d_fullres"] for trainer in (taca, ecat)]
    assert [(c["patch_size"], c["batch_size"]) for c in saved] == [([128] * 3, 16), ([96, 128, 128], 2)]
    assert (taca.budget.epochs, taca.budget.iterations, taca.passes_per_step()) == (500, 1, 8)
    taca_loader, ecat_loader = (trainer.get_dataloaders()[0] for trainer in (taca, ecat))
    assert taca_loader.foreground == [False] * 16
    assert taca_loader.intensity == ((1, SHIFT_BY_A_TENTH),)
    assert ecat_loader.intensity == ((1, SCALE_BY_A_TENTH), (1, SHIFT_BY_A_TENTH))
    assert all(x.sampler.rotation is None and x.flip_axes == (0, 1, 2) for x in (taca_loader, ecat_loader))
    assert ready("TacaRNetTrainer").get_dataloaders()[0].intensity == NNUNET_INTENSITY


@pytest.mark.parametrize("device", DEVICES)
def test_the_baseline_s_steps_are_nnunet_s(device):
    baseline, stock = ready("BaselineUNetTrainer", device=device), ready(nnUNetTrainer, device=device)
    stock.network.load_state_dict(baseline.network.state_dict())
    loader = stock.get_dataloaders()[0]
    for steps, batch in zip((0, 249, 250, 999), loader, strict=False):
        baseline.progress = Progress(steps)
        for trainer in (baseline, stock):
            trainer.lr_scheduler.step(steps // 250)
            with torch.backends.cudnn.flags(enabled=True, deterministic=True):
                trainer.train_step(batch)
    assert torch.equal(weights(baseline), weights(stock))


def test_accumulated_gradients_equal_the_whole_batch_s(monkeypatch):
    gradients = []
    for voxels, passes in ((32**3 * 5, 1), (1, 3)):
        monkeypatch.setattr(budgeted, "_VOXELS_PER_PASS", voxels)
        trainer = ready("TacaRNetTrainer", patch=(32, 32, 32), batch_size=5, seed=0, precision="fp32")
        remove_kinks(trainer.network, monkeypatch)
        assert trainer.passes_per_step() == passes
        trainer.train_step(next(trainer.get_dataloaders()[0]))
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in trainer.network.parameters()]))
    assert relative_error(*gradients) < 1e-4


def test_no_pass_sees_a_large_batch_whole_unless_the_loss_needs_it(monkeypatch):
    monkeypatch.setattr(budgeted, "_VOXELS_PER_PASS", 1)
    trainer, sizes = ready("BaselineUNetTrainer", batch_size=4, epochs=1, iterations=1), []
    trainer.network.register_forward_pre_hook(lambda network, inputs: sizes.append(len(inputs[0])))
    trainer.run_training()
    assert sizes == [2, 2, 2, 2]  # training, then validation
    trainer.configuration_manager.configuration["batch_dice"] = True
    assert trainer.passes_per_step() == 1


def test_minutes_drive_the_rate_and_end_the_epoch(monkeypatch):
    trainer, rates = make_trainer("TacaRNetTrainer", minutes=1, iterations=4), []

    def ten_second_step(batch):
        rates.append(trainer.optimizer.param_groups[0]["lr"])
        return {"loss": torch.ones(())}

    trainer.train_step = ten_second_step
    monkeypatch.setattr(loop.time, "perf_counter", lambda: 10.0 * len(rates))
    trainer.run_training()
    assert rates == pytest.approx([1e-3 * (1 - used / 60) ** 0.9 for used in (0, 0, 10, 20, 30, 40, 50)])
    assert (trainer.progress, trainer.current_epoch) == (Progress(7, 60), 2)


def test_stock_plans_move_the_schedule_once_an_epoch():
    assert Budget(10, 4, stepwise=False).spent(Progress(7)) == 0.1
    assert Budget(10, 4).spent(Progress(7)) == 0.175


def test_a_continued_run_ends_with_the_same_weights(monkeypatch, tmp_path):
    options = {"epochs": 2, "iterations": 3, "seed": 1}
    whole = make_trainer("TacaRNetTrainer", **options)
    whole.run_training()

    monkeypatch.setenv("nnUNet_results", str(tmp_path / "interrupted"))
    monkeypatch.setattr(loop, "_SAVE_AFTER_SECONDS", 0)  # closes the epoch after every step
    first = before_step(make_trainer("TacaRNetTrainer", **options), 2, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        first.run_training()
    second = make_trainer("TacaRNetTrainer", resume=True, **options)
    second.load_checkpoint(f"{second.output_folder}/checkpoint_latest.pth")
    assert (second.progress.steps, second.current_epoch) == (2, 2)
    second.run_training()
    assert torch.equal(weights(second), weights(whole))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_in_the_middle_of_an_epoch(number):
    first = make_trainer("TacaRNetTrainer", epochs=2, iterations=3)
    before_step(first, 3, lambda: signal.raise_signal(number))
    handler = signal.getsignal(number)
    with pytest.raises(SystemExit) as stopped:
        first.run_training()
    assert (stopped.value.code, signal.getsignal(number)) == (128 + number, handler)
    second = make_trainer("TacaRNetTrainer", resume=True, epochs=2, iterations=3)
    second.load_checkpoint(f"{second.output_folder}/checkpoint_latest.pth")
    assert second.progress == first.progress
    second.run_training()
    assert (first.progress.steps, second.progress.steps) == (4, 6)
    assert {len(log) for log in checkpoint(second)["logging"].values()} == {2}


def test_checkpoints_hold_all_of_nnunet_s_and_the_version():
    ours, stock = ready("BaselineUNetTrainer"), ready(nnUNetTrainer)
    for trainer in (ours, stock):
        trainer.save_checkpoint(f"{trainer.output_folder}/checkpoint_final.pth")
    assert checkpoint(ours).keys() == {*checkpoint(stock), "nnunet_ext"}
    assert checkpoint(ours)["nnunet_ext"]["version"] == budgeted.__version__


@pytest.mark.parametrize(("mirroring", "axes"), [(True, (0, 1, 2)), (False, None)])
def test_no_mirroring_is_for_prediction_only(mirroring, axes):
    trainer = make_trainer("TacaRNetTrainer", epochs=1, iterations=1, mirroring=mirroring)
    trainer.run_training()
    assert checkpoint(trainer)["inference_allowed_mirroring_axes"] == axes
    assert trainer.dataloader_train.flip_axes == (0, 1, 2)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "name",
    ["TacaRNetPlusTrainer", "TacaRNetTrainer", "ECATBraTSTrainer", "FastUNetTrainer", "BaselineUNetTrainer"],
)
def test_a_loss_that_is_not_finite_never_reaches_the_weights(name, device):
    trainer = ready(name, device=device)
    batch, before = next(trainer.get_dataloaders()[0]), weights(trainer)
    trainer.train_step(batch | {"data": batch["data"] * torch.nan})
    loss = trainer.loss
    trainer.loss = lambda *arguments: loss(*arguments) + torch.inf  # whose gradient is finite
    trainer.train_step(batch)
    trainer.loss = loss
    assert torch.equal(weights(trainer), before)
    assert all(buffer.isfinite().all() for buffer in trainer.network.buffers())
    for _ in range(8):  # enough for fp16's loss scale to settle
        trainer.train_step(batch)
    assert weights(trainer).isfinite().all()
    assert not torch.equal(weights(trainer), before)


def test_divergence_stops_the_run_and_names_the_setting():
    trainer = make_trainer("TacaRNetTrainer", epochs=1, iterations=3)
    trainer.train_step = lambda batch: {"loss": torch.tensor(torch.nan)}
    with pytest.raises(SystemExit, match="--learning-rate"):
        trainer.run_training()
    assert not list(Path(trainer.output_folder).glob("*.pth"))


@pytest.mark.parametrize("scaled", [False, True])
def test_gradients_that_are_never_finite_stop_the_run_too(scaled):
    trainer = ready("TacaRNetPlusTrainer", epochs=10, iterations=2)
    trainer.grad_scaler = torch.amp.GradScaler("cpu", init_scale=32, enabled=True) if scaled else None
    next(trainer.network.parameters()).register_hook(lambda gradient: gradient * torch.inf)
    with pytest.raises(SystemExit, match="--learning-rate"):
        trainer.run_training()
    assert trainer.progress.steps == (6 if scaled else 2)  # the scaler first tries lower scales


def test_a_fresh_start_never_overwrites_a_trained_fold():
    make_trainer("TacaRNetTrainer", epochs=1, iterations=1).run_training()
    with pytest.raises(SystemExit, match="Add --c"):
        make_trainer("TacaRNetTrainer", epochs=1, iterations=1).run_training()


def test_a_model_s_plans_cannot_change_between_runs():
    make_trainer("TacaRNetTrainer", epochs=1, iterations=1).run_training()
    with pytest.raises(SystemExit, match="trained with other plans"):
        make_trainer(
            "TacaRNetTrainer", resume=True, epochs=1, iterations=1, patch=(16, 16, 32)
        ).run_training()


def test_plans_are_refused_once_their_data_is_planned_again(preprocessed):
    trainer = make_trainer("TacaRNetTrainer", epochs=1, iterations=1)
    origin = make_plans()
    origin["configurations"]["3d_fullres"]["spacing"] = [2.0, 1.0, 1.0]
    (preprocessed / DATASET / "replanned.json").write_text(json.dumps(origin))
    trainer.plans_manager.plans["derived_from"] = "replanned"
    with pytest.raises(SystemExit, match="planned again"):
        trainer.run_training()
    (preprocessed / DATASET / "replanned.json").write_text(json.dumps(make_plans()))
    trainer.run_training()
    assert trainer.progress.steps == 1


@pytest.mark.parametrize(
    "name", ["TacaRNetTrainer", "ECATBraTSTrainer", "SegResNetTrainer", "SwinUNETRTrainer"]
)
def test_pretrained_weights_carry_over_to_other_labels(name, tmp_path):
    source, target = build_network(name, outputs=3), build_network(name, outputs=1)
    torch.save({"network_weights": source.state_dict()}, tmp_path / "weights.pth")
    load_pretrained_weights(target, tmp_path / "weights.pth")
    found, stored = (
        {key: value for key, value in network.state_dict().items() if ".seg_layers." not in key}
        for network in (target, source)
    )
    assert found and all(torch.equal(found[key], value) for key, value in stored.items())


def test_mistakes_end_with_the_remedy(monkeypatch):
    for recipe in ("default", "paper"):
        with pytest.raises(SystemExit, match="3d_fullres, not 2d"):
            ready("ECATBraTSTrainer", configuration="2d", recipe=recipe)
    with pytest.raises(SystemExit, match="--epochs 0"):
        make_trainer("TacaRNetTrainer", epochs=0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="-device cpu"):
        make_trainer("TacaRNetTrainer", device="cuda")


def test_compiling_is_skipped_where_it_would_fail_or_fall_apart(monkeypatch):
    taca, ecat = ready("TacaRNetTrainer"), ready("ECATBraTSTrainer")
    monkeypatch.setattr(nnUNetTrainer, "_do_i_compile", lambda self: True)
    monkeypatch.setattr(compilation, "has_triton", lambda: True)
    monkeypatch.setenv("CC", "cc")
    assert ecat._do_i_compile()
    monkeypatch.setattr(budgeted.BudgetedTrainer, "_ranks", lambda self: 2)
    assert taca._do_i_compile()
    assert not ecat._do_i_compile()
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", "")
    assert not taca._do_i_compile()
    assert "no C compiler" in Path(taca.log_file).read_text()


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("name", "precision", "ddp", "compiled"),
    [
        ("TacaRNetPlusTrainer", "auto", True, "t"),
        ("TacaRNetPlusTrainer", "fp16", False, "f"),
        ("TacaRNetTrainer", "auto", False, "t"),
        ("TacaRNetTrainer", "fp16", True, "t"),
        ("ECATBraTSTrainer", "auto", True, "t"),
        ("ECATBraTSTrainer", "fp16", False, "f"),
        ("FastUNetTrainer", "auto", True, "f"),
        ("FastUNetTrainer", "auto", False, "t"),
    ],
)
def test_learns_on_cuda(name, precision, ddp, compiled, monkeypatch, request):
    monkeypatch.setenv("nnUNet_compile", compiled)
    if ddp:
        distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
        request.addfinalizer(distributed.destroy_process_group)
    rate = 1e-2 if name == "FastUNetTrainer" else 3e-3
    trainer = make_trainer(
        name,
        device="cuda",
        precision=precision,
        learning_rate=rate,
        epochs=2,
        iterations=60,
        batch_size=4,
        seed=0,
    )
    trainer.run_training()
    assert checkpoint(trainer)["logging"]["dice_per_class_or_region"][-1][0] > 0.7
