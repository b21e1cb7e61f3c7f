"""A tinynet model, layer for layer, in PyTorch. It returns logits where tinynet's has a softmax."""

from typing import Any

import torch
from torch import nn

import tinynet as tn

ACTIVATIONS = {tn.ops.relu: nn.ReLU, tn.ops.tanh: nn.Tanh, tn.ops.sigmoid: nn.Sigmoid}


class FlattenChannelsLast(nn.Module):
    """A view of a channels-last tensor, where `nn.Flatten` would copy."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.movedim(1, -1).flatten(1)


def translate(model: Any, channels_last: bool) -> nn.Module:
    parts: list[nn.Module] = []
    for layer in model.layers:
        parts.append(translate_layer(layer, channels_last))
        if getattr(layer, "activation", None) in ACTIVATIONS:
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
        case "Dropout":
            return nn.Dropout(layer.rate)
        case "Flatten":
            return FlattenChannelsLast() if channels_last else nn.Flatten()
    raise NotImplementedError(f"No PyTorch translation for {layer}.")
