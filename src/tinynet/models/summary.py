"""The table that `Model.summary` prints."""

from collections.abc import Iterable
from typing import Any

from tinynet.layers.layer import Layer


def summary_table(model: Layer, layers_and_shapes: Iterable[tuple[Layer, Any]]) -> str:
    rows = [("Layer (type)", "Output Shape", "Param #")]
    for layer, shape in layers_and_shapes:
        count = f"{layer.count_params():,}" if layer.built else "0 (unbuilt)"
        kind = "Functional" if type(layer).__name__ == "Model" else type(layer).__name__
        rows.append((f"{layer.name} ({kind})", str(shape or "?"), count))
    first, second, third = (max(map(len, column)) for column in zip(*rows))
    header, *lines = (f"{a:{first}}   {b:{second}}   {c:>{third}}" for a, b, c in rows)
    rule = "-" * len(header)
    total = sum(weight.size for weight in model.weights)
    trainable = sum(weight.size for weight in model.trainable_weights)
    totals = {"Total": total, "Trainable": trainable, "Non-trainable": total - trainable}
    footer = [f"{kind} params: {count:,}" for kind, count in totals.items()]
    return "\n".join([f'Model: "{model.name}"', rule, header, rule, *lines, rule, *footer])
