"""Does the fast path change a trained model's masks?

    python -m benchmarks.agreement $nnUNet_results/Dataset501_BraTS2018/TacaRNetTrainer__ten__3d_fullres

nnU-Net's predictor segments a fold's validation cases with the network as it is, and with the same weights in
fp32 and the default layout: in nnU-Net's own U-Net, in MONAI's blocks, or in torch's convolutions and norms.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from torch import nn

from benchmarks.harness import report
from benchmarks.plain_ecatbrats import PlainECATBraTS
from benchmarks.plain_layers import InTorchLayers
from dataset_conversion.json_files import read_json
from dataset_conversion.locations import dataset_folder
from nnunet_ext.evaluation.metrics import dice
from nnunet_ext.networks.fast_unet import FastUNet
from nnunet_ext.networks.precision import compute_dtype, computing_in


class InFp32(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, image):
        with computing_in(torch.float32, image.device), torch.backends.cudnn.flags(True, allow_tf32=False):
            return self.network(image)


def plain_equal(predictor: nnUNetPredictor) -> nn.Module:
    fast, outputs = predictor.network, predictor.label_manager.num_segmentation_heads
    inputs = len(predictor.dataset_json["channel_names"])
    if predictor.trainer_name == "ECATBraTSTrainer":  # not its ablations
        return PlainECATBraTS(inputs, outputs, fast.swin.patch_embed.embed_dim).copy_weights(fast)
    if isinstance(fast, FastUNet):
        managers = (predictor.plans_manager, predictor.configuration_manager)
        stock = nnUNetTrainer.build_network_architecture(*managers, inputs, outputs, False)
        stock.load_state_dict(fast.state_dict())
        return stock
    return InTorchLayers(fast)


def main(
    model: Path,
    fold: int = 0,
    limit: Annotated[int | None, typer.Option("--cases", help="Only the first so many.")] = None,
    step_size: Annotated[float, typer.Option(help="Between tiles, as in nnUNetv2_predict.")] = 0.5,
    device: str = "cuda" if torch.cuda.is_available() else "cpu",
) -> None:
    predictor = nnUNetPredictor(step_size, use_mirroring=False, device=torch.device(device), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(model), [fold])
    labels, fast = predictor.label_manager, predictor.network
    preprocessed = dataset_folder("nnUNet_preprocessed", predictor.plans_manager.dataset_name)
    cases = nnUNetDatasetBlosc2(str(preprocessed / predictor.configuration_manager.data_identifier))
    names = read_json(model / f"fold_{fold}" / "run.json")["validation_cases"][:limit]
    images = [torch.from_numpy(cases.load_case(name)[0][:]) for name in names]

    def masks(network):
        predictor.network = network
        logits = (predictor.predict_sliding_window_return_logits(image) for image in images)
        return [np.asarray(labels.convert_logits_to_segmentation(each).cpu()) for each in logits]

    expected, rows = masks(InFp32(plain_equal(predictor))), []
    types = {compute_dtype(name, predictor.device): name for name in ("auto", "fp16", "fp32")}
    for dtype, fast.precision in types.items():
        found = masks(fast)
        for region in labels.foreground_regions or labels.foreground_labels:
            pairs = [(np.isin(a, region), np.isin(b, region)) for a, b in zip(expected, found, strict=True)]
            scores = [dice(*pair) for pair in pairs]
            row = {
                "type": dtype,
                "labels": region,
                "mean Dice": float(np.mean(scores)),
                "lowest": min(scores),
            }
            rows.append(row | {"its voxels": int(pairs[np.argmin(scores)][0].sum())})
    report(f"Fast against plain fp32 masks, {len(names)} cases", rows)


if __name__ == "__main__":
    typer.run(main)
