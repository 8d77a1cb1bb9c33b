"""Putting a network made of torch's layers on the fast path."""

from torch import nn

from nnunet_ext.networks.convolution import Conv3d
from nnunet_ext.networks.normalisation import GroupNorm


def use_fast_layers(network: nn.Module) -> None:
    """Replace each convolution, group norm and instance norm with its equal. Checkpoint keys stay."""
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            fast = _equal_of(layer)
            if fast is not None:
                fast.weight, fast.bias = layer.weight, layer.bias  # type: ignore[assignment]
                setattr(parent, name, fast)


def _equal_of(layer: nn.Module) -> Conv3d | GroupNorm | None:
    if type(layer) is nn.Conv3d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
        geometry = (layer.kernel_size, layer.stride, layer.padding, layer.dilation)
        return Conv3d(layer.in_channels, layer.out_channels, *geometry, layer.groups, device="meta")  # type: ignore[arg-type]
    if type(layer) is nn.GroupNorm:
        return GroupNorm(layer.num_groups, layer.num_channels, layer.eps, layer.affine)
    if type(layer) is nn.InstanceNorm3d and not layer.track_running_stats:
        return GroupNorm(layer.num_features, layer.num_features, layer.eps, layer.affine)
    return None
