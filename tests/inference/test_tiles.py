"""The fast preset's shortcuts, and running out of memory, with networks that stand in."""

import numpy as np
import pytest
import torch

from nnunet_ext.inference.tiles import Tiler


class Threshold(torch.nn.Module):
    """Finds what is bright, the same in any window, and notes what it was shown."""

    def __init__(self, softmax):
        super().__init__()
        self.softmax, self.shown = softmax, []

    def forward(self, image):
        self.shown.append(image)
        return torch.cat([torch.zeros_like(image), image - 2], 1) if self.softmax else image - 2


@pytest.mark.parametrize("multiple", [(4, 4, 4), None])
@pytest.mark.parametrize("softmax", [False, True])
def test_fast_finds_every_lesion_and_shows_the_network_no_empty_tile(multiple, softmax):
    image = torch.zeros(1, 61, 50, 47)
    image[:, :25], image[:, :, :20] = 1, 1
    image[:, 5:14, 20:31, 8:15] = image[:, 60, 0, 46] = 3
    network = Threshold(softmax)
    tiler = Tiler(network, (16, 16, 16), multiple, 1 + softmax, not softmax, (0, 1, 2), torch.device("cpu"))
    logits = tiler.predict(image, image[0] != 0, "fast")
    assert torch.equal(logits.argmax(0) == 1 if softmax else logits[0] > 0, image[0] == 3)
    assert torch.allclose(logits[-1][image[0] != 0], image[image != 0] - 2, atol=1e-4)
    assert all(tile.any() for batch in network.shown for tile in batch)
    assert max(map(len, network.shown)) > 1
    if multiple:
        assert sum(batch.numel() for batch in network.shown) < 1.3 * image.numel()
    else:
        assert {batch.shape[2:] for batch in network.shown} == {(16, 16, 16)}


class Cramped(torch.nn.Conv3d):
    """Runs out of memory when it is shown more than `room` voxels at once."""

    def __init__(self, room):
        torch.manual_seed(0)
        super().__init__(1, 1, 3, padding=1)
        self.room = room

    def forward(self, image):
        if image.numel() > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super().forward(image)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("preset", ["fast", "accurate"])
def test_a_device_that_runs_out_of_memory_gets_less_at_a_time(monkeypatch, preset, device):
    image, device = torch.randn(1, 40, 40, 40, generator=torch.manual_seed(0)), torch.device(device)

    def logits(room, multiple=(4, 4, 4)):
        tiler = Tiler(Cramped(room).to(device), (16, 16, 16), multiple, 1, True, (0,), device)
        return tiler.predict(image, image[0] != 0, preset)

    ample, tiles_only = logits(np.inf), logits(np.inf, None)
    assert torch.allclose(logits(20**3), ample, atol=0.01)  # one window
    assert torch.allclose(logits(16**3), tiles_only, atol=0.01)
    with pytest.raises(torch.OutOfMemoryError):
        logits(16**3 - 1)

    refused = []

    def move(tensor, *where, original=torch.Tensor.to):
        if where[0] is device and tensor.numel() >= image.numel():
            refused.append(tensor.shape)
            raise RuntimeError("CUDA error: out of memory")
        return original(tensor, *where)

    monkeypatch.setattr(torch.Tensor, "to", move)
    assert torch.allclose(logits(np.inf), ample, atol=0.01)  # the image and the sums do not fit
    assert refused == [image.shape]
