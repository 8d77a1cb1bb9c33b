"""Does the fast path change a trained model's masks?

    python -m benchmarks.agreement $nnUNet_results/Dataset501_BraTS2018/TacaRNetTrainer__ten__3d_fullres

nnU-Net's predictor segments a fold's validation cases with the network as it is, and with the same weights in
torch's own convolutions and norms, the default layout and fp32.
"""

import copy
from pathlib import Path

import numpy as np
import torch
import typer
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from torch import nn

from benchmarks.harness import report
from dataset_conversion.json_files import read_json
from dataset_conversion.locations import dataset_folder
from nnunet_ext.evaluation.metrics import dice
from nnunet_ext.networks.precision import compute_dtype, computing_in


class Plain(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
        for layer in self.network.modules():
            for stock in (nn.Conv3d, nn.GroupNorm):
                if isinstance(layer, stock):
                    layer.__class__ = stock
                    layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())

    def forward(self, image):
        with computing_in(torch.float32, image.device), torch.backends.cudnn.flags(True, allow_tf32=False):
            return self.network.logits(image)[0]


def main(model: Path, fold: int = 0, device: str = "cuda" if torch.cuda.is_available() else "cpu") -> None:
    predictor = nnUNetPredictor(use_mirroring=False, device=torch.device(device), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(model), [fold])
    labels, fast = predictor.label_manager, predictor.network
    preprocessed = dataset_folder("nnUNet_preprocessed", predictor.plans_manager.dataset_name)
    cases = nnUNetDatasetBlosc2(str(preprocessed / predictor.configuration_manager.data_identifier))
    names = read_json(model / f"fold_{fold}" / "run.json")["validation_cases"]
    images = [torch.from_numpy(cases.load_case(name)[0][:]) for name in names]

    def masks(network):
        predictor.network = network
        logits = (predictor.predict_sliding_window_return_logits(image) for image in images)
        return [np.asarray(labels.convert_logits_to_segmentation(each).cpu()) for each in logits]

    expected, rows = masks(Plain(fast)), []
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
