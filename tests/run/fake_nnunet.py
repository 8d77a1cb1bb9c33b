"""Stands in for nnU-Net's three programs: it leaves the files that they leave, at once.

A training obeys the file `orders/<trainer>.<fold>` beside the stores, which it uses up.
"""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

DATASET = "Dataset007_Fake"
CASES = [f"case_{number}" for number in range(5)]
PLANS = {"configurations": {"3d_fullres": {"data_identifier": "nnUNetPlans_3d_fullres"}}}


def touch(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).touch()


def option(name):
    return sys.argv[sys.argv.index(name) + 1]


def plan(root, data):
    name = {"ExperimentPlanner": "nnUNetPlans", "nnUNetPlannerResEncM": "nnUNetResEncUNetMPlans"}[
        option("-pl")
    ]
    touch(data)
    (data / "dataset.json").write_text((root / "nnUNet_raw" / DATASET / "dataset.json").read_text())
    (data / f"{name}.json").write_text(json.dumps({"plans_name": name, **PLANS}))


def preprocess(data):
    touch(data / "nnUNetPlans_3d_fullres")
    for case in CASES:
        (data / "nnUNetPlans_3d_fullres" / f"{case}.pkl").write_bytes(pickle.dumps({}))
    touch(data / "gt_segmentations", *(f"{case}.nii.gz" for case in CASES))
    for label in data.parents[1].glob(f"nnUNet_raw/{DATASET}/labelsTr/*"):
        if not (copy := data / "gt_segmentations" / label.name).stat().st_size:
            copy.write_bytes(label.read_bytes())


def train(root, data):
    trainer, plans, fold = option("-tr"), option("-p"), int(sys.argv[3])
    folder = root / "nnUNet_results" / DATASET / f"{trainer}__{plans}__3d_fullres" / f"fold_{fold}"
    touch(folder)
    (folder.parent / "plans.json").write_text((data / f"{plans}.json").read_text())
    order = root / "orders" / f"{trainer}.{fold}"
    if order.exists():
        words = order.read_text()
        order.unlink()
        obey(words, root, folder)
    if "--val" not in sys.argv:
        touch(folder, "checkpoint_final.pth")
    cases = json.loads((data / "splits_final.json").read_text())[fold]["val"]
    outputs = [case + ending for case in cases for ending in (".nii.gz", ".npz")]
    touch(folder / "validation", *outputs)
    with (folder / "training_log_2040_1_1_00_00_00.txt").open("a") as log:
        print("2040-01-01 00:00:00: predicting a\n2040-01-01 00:00:01: Validation complete", file=log)
    scored = [{"prediction_file": str(folder / "validation" / f"{case}.nii.gz")} for case in cases]
    (folder / "validation/summary.json").write_text(json.dumps({"metric_per_case": scored}))


def obey(order, root, folder):
    if order == "crash":
        touch(folder, "checkpoint_latest.pth")
        subprocess.run([sys.executable, "-c", "raise MemoryError('the [real] cause')"])
        print("noise\n" * 50)
        raise RuntimeError("One or more background workers are no longer alive")
    if order == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if order == "quit":
        sys.exit(0)
    if order.startswith("outlast"):  # goes on until so many programs have been called
        count, deadline = int(order.split()[1]), time.monotonic() + 60
        while len((root / "calls").read_text().splitlines()) < count and time.monotonic() < deadline:
            time.sleep(0.01)
    if order == "hang":
        signal.signal(signal.SIGTERM, lambda *_: (touch(folder, "checkpoint_latest.pth"), sys.exit(143)))
        print("2030-01-01 00:00:00: Epoch 3 ")
        touch(root, "hanging")
        time.sleep(600)


def main():
    root = Path(os.environ["nnUNet_results"]).parent
    data = root / "nnUNet_preprocessed" / DATASET
    name = Path(sys.argv[0]).name
    call = {"command": " ".join([name, *sys.argv[1:]])}
    variables = ("CUDA_VISIBLE_DEVICES", "nnUNet_n_proc_DA", "nnUNet_def_n_proc")
    call |= {key: os.environ.get(key) for key in variables}
    with (root / "calls").open("a") as calls:
        print(json.dumps(call), file=calls)
    if name == "nnUNetv2_plan_and_preprocess":
        plan(root, data)
    elif name == "nnUNetv2_preprocess":
        preprocess(data)
    else:
        train(root, data)


if __name__ == "__main__":
    main()
