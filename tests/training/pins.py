"""What a stored model relies on. `python -m tests.training.pins` pins the trainers that have no pin yet.

Never renew a pin: a network that no longer matches its pin breaks every model trained with it.
"""

import hashlib
import json
import zlib
from pathlib import Path

import numpy as np
import torch

from nnunet_ext.trainers import TRAINERS
from tests.training.tools import build_network

FILE = Path(__file__).with_name("pins.json")
PATCH = (32, 32, 48)


def uniform(name, shape):
    """Within -1 and 1, from the one generator whose numbers NumPy promises never to change."""
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(
        -1, 1, min(np.prod(shape, dtype=int), 100_003)
    )
    return torch.from_numpy(np.resize(values.astype(np.float32), tuple(shape)))


def seeded(name, tensor):
    if tensor.ndim > 1:
        return uniform(name, tensor.shape) * (3 / tensor[0].numel()) ** 0.5
    return uniform(name, tensor.shape) / 4 + name.endswith(("weight", "running_var"))


def digest(items):
    return hashlib.sha256(json.dumps(items).encode()).hexdigest()[:16]


def measure(trainer):
    network = build_network(trainer, patch=PATCH, precision="fp32").eval()
    state = network.state_dict()
    for name, tensor in sorted(state.items()):
        if tensor.is_floating_point():
            tensor.copy_(seeded(name, tensor))
    with torch.no_grad():
        logits = network(uniform("image", (1, 4, *PATCH)) * 2).flatten()
    return {
        "keys_and_shapes": digest(sorted((name, list(tensor.shape)) for name, tensor in state.items())),
        # An optimiser's state is stored by position.
        "parameter_order": digest([name for name, _ in network.named_parameters()]),
        "logits": [float(f"{value:.6g}") for value in logits[::4591].tolist()],
    }


if __name__ == "__main__":
    pins = json.loads(FILE.read_text()) if FILE.exists() else {}
    pins |= {trainer: measure(trainer) for trainer in TRAINERS if trainer not in pins}
    lines = (f"{json.dumps(trainer)}: {json.dumps(pin)}" for trainer, pin in pins.items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
