"""A tinynet model, layer for layer, in PyTorch. It returns logits where tinynet's has a softmax."""

from collections.abc import Callable
from typing import Any

import networks
import torch
from torch import nn

import tinynet as tn

ACTIVATIONS = {tn.ops.relu: nn.ReLU, tn.ops.tanh: nn.Tanh, tn.ops.sigmoid: nn.Sigmoid}
ACTIVATIONS[tn.ops.selu] = nn.SELU


class FlattenChannelsLast(nn.Module):
    """A view of a channels-last tensor, where `nn.Flatten` would copy."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.movedim(1, -1).flatten(1)


class Apply(nn.Module):
    def __init__(self, inner: nn.Module, run: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.inner, self.run = inner, run

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.run(self.inner, x)


def residual() -> nn.Module:
    """`networks.residual`, which is not a stack."""

    def normalized(channels: int, filters: int, size: int, stride: int) -> nn.Module:
        conv = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(filters))

    parts, channels = [normalized(3, 16, 3, 1), nn.ReLU()], 16
    for filters, stride in networks.RESIDUAL_BLOCKS:
        first, second = normalized(channels, filters, 3, stride), normalized(filters, filters, 3, 1)
        shortcut = nn.Identity() if stride == 1 else normalized(channels, filters, 1, stride)
        paths = nn.ModuleList([nn.Sequential(first, nn.ReLU(), second), shortcut])
        parts.append(Apply(paths, lambda paths, x: (paths[0](x) + paths[1](x)).relu()))
        channels = filters
    return nn.Sequential(*parts, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


def pairs() -> nn.Module:
    """`networks.pairs`, which is not one either."""
    sides = nn.ModuleList([nn.Linear(24, 32), nn.Linear(24, 16)])
    products = Apply(sides, lambda f, x: f[0](x.mT).tanh().mT @ f[1](x.mT))
    return nn.Sequential(products, nn.Flatten(), nn.Linear(32 * 16, 10))


def reader(is_masked: bool) -> nn.Module:
    """`networks.masked` or `networks.bidirectional`. To run over the padding and pick the last real
    step is quicker than `pack_padded_sequence`."""

    def read(parts: nn.ModuleList, ids: torch.Tensor) -> torch.Tensor:
        steps, (last, _) = parts[1](parts[0](ids.long()))
        if is_masked:
            return steps[torch.arange(len(ids)), (ids != 0).sum(1) - 1]
        return torch.cat(list(last), 1)

    loop = nn.LSTM(64, 64, batch_first=True, bidirectional=not is_masked)
    parts = nn.ModuleList([nn.Embedding(10_000, 64), loop])
    return nn.Sequential(Apply(parts, read), nn.Linear(64 if is_masked else 128, 10))


def function(run: Callable[[torch.Tensor], torch.Tensor]) -> nn.Module:
    return Apply(nn.Identity(), lambda _, x: run(x))


def contrast(x: torch.Tensor, layer: Any) -> torch.Tensor:
    mean, (down, up) = x.mean((2, 3), keepdim=True), layer.factor
    factor = 1 - down + (up + down) * torch.rand(len(x), 1, 1, 1, device=x.device)
    return torch.lerp(mean, x, factor).clamp(*layer.value_range)


def each_channel(layer: Any, bias: bool) -> nn.Module:
    size, _, channels, _ = layer.weights[0].shape
    return nn.Conv2d(channels, channels, size, layer.strides, size // 2, groups=channels, bias=bias)


def translate(model: Any, channels_last: bool) -> nn.Module:
    if not isinstance(model, tn.Sequential):
        return pairs() if model.input_shape == (None, 24, 40) else residual()
    if isinstance(model.layers[0], tn.layers.Embedding) and len(model.layers) == 3:
        return reader(model.layers[0].mask_zero)
    parts: list[nn.Module] = []
    for layer in model.layers:
        parts.append(translate_layer(layer, channels_last))
        is_recurrent = hasattr(layer, "return_sequences")
        if getattr(layer, "activation", None) in ACTIVATIONS and not is_recurrent:
            parts.append(ACTIVATIONS[layer.activation]())
    return nn.Sequential(*parts)


def translate_layer(layer: Any, channels_last: bool) -> nn.Module:
    match type(layer).__name__:
        case "Dense":
            return nn.Linear(*layer.kernel.shape)
        case "Conv2D":
            padding = layer.kernel_size[0] // 2 if layer.padding == "same" else 0
            return nn.Conv2d(*layer.kernel.shape[-2:], layer.kernel_size, layer.strides, padding)
        case "MaxPooling2D":
            return nn.MaxPool2d(layer.pool_size, layer.strides)
        case "AveragePooling2D":
            return nn.AvgPool2d(layer.pool_size, layer.strides)
        case "Conv1D":
            return nn.Conv1d(*layer.kernel.shape[-2:], layer.kernel_size)
        case "Conv2DTranspose":
            channels, padding = layer.kernel.shape[-1], layer.kernel_size[0] // 2
            sizes = layer.kernel_size, layer.strides, padding, layer.strides[0] - 1
            return nn.ConvTranspose2d(channels, layer.filters, *sizes)
        case "UpSampling2D":
            return nn.Upsample(scale_factor=layer.size)
        case "BatchNormalization":
            return nn.BatchNorm2d(layer.weights[0].size)
        case "Embedding":
            return Apply(nn.Embedding(*layer.weights[0].shape), lambda f, x: f(x.long()).mT)
        case "GlobalAveragePooling2D":
            return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        case "GlobalMaxPooling1D":
            return Apply(nn.Identity(), lambda _, x: x.max(-1).values)
        case "LSTM" | "GRU" as kind:
            loop = getattr(nn, kind)(len(layer.weights[0]), layer.units, batch_first=True)
            steps = slice(None) if layer.return_sequences else -1
            return Apply(loop, lambda f, x: f(x)[0][:, steps])
        case "DepthwiseConv2D":
            return each_channel(layer, layer.use_bias)
        case "SeparableConv2D":
            mixing = nn.Conv2d(*layer.pointwise_kernel.shape[-2:], 1, bias=layer.use_bias)
            return nn.Sequential(each_channel(layer, False), mixing)
        case "Cropping2D" | "CenterCrop":
            edge = (layer.input.shape[1] - layer.output.shape[1]) // 2
            return function(lambda x: x[..., edge:-edge, edge:-edge])
        case "Resizing":
            return nn.Upsample((layer.height, layer.width), mode="bilinear")
        case "RandomContrast":
            return function(lambda x: contrast(x, layer))
        case "PReLU":
            return nn.PReLU(layer.alpha.size, 0.0)
        case "Normalization":  # it has not adapted, so its statistics are those of a new one
            norm = nn.BatchNorm1d(layer.mean.size, affine=False)
            return Apply(norm, lambda f, x: (x - f.running_mean) / f.running_var.sqrt())
        case "GaussianNoise":
            return function(lambda x: x + layer.stddev * torch.randn_like(x))
        case "GaussianDropout":
            stddev = (layer.rate / (1 - layer.rate)) ** 0.5
            return function(lambda x: x * (1 + stddev * torch.randn_like(x)))
        case "AlphaDropout":
            return nn.AlphaDropout(layer.rate)
        case "SpatialDropout2D":
            return nn.Dropout2d(layer.rate)
        case "Activation":
            return nn.Identity()
        case "Dropout":
            return nn.Dropout(layer.rate)
        case "Flatten":
            return FlattenChannelsLast() if channels_last else nn.Flatten()
    raise NotImplementedError(f"No PyTorch translation for {layer}.")
