"""The table that `Model.summary` prints."""

from collections.abc import Iterator
from typing import Any


def layer_rows(model: Any, expand_nested: bool, indent: str = "") -> Iterator[list[str]]:
    for layer, shape in zip(model.layers, model.layer_shapes()):
        kind = "Functional" if type(layer).__name__ == "Model" else type(layer).__name__
        count = f"{layer.count_params():,}" if layer.built else "0 (unbuilt)"
        trainable = "NY"[layer.trainable] if layer.weights else "-"
        yield [f"{indent}{layer.name} ({kind})", str(shape or "?"), count, trainable]
        if expand_nested and hasattr(layer, "layer_shapes"):
            yield from layer_rows(layer, expand_nested, indent + "  ")


def summary_table(model: Any, expand_nested: bool, show_trainable: bool) -> str:
    rows = [["Layer (type)", "Output Shape", "Param #", "Trainable"]]
    rows += layer_rows(model, expand_nested)
    first, second, third, _ = (max(map(len, column)) for column in zip(*rows))
    header, *lines = (
        f"{a:{first}}   {b:{second}}   {c:>{third}}" + f"   {d}" * show_trainable
        for a, b, c, d in rows
    )
    rule = "-" * len(header)
    total = sum(weight.size for weight in model.weights)
    trainable = sum(weight.size for weight in model.trainable_weights)
    totals = {"Total": total, "Trainable": trainable, "Non-trainable": total - trainable}
    footer = [f"{kind} params: {count:,}" for kind, count in totals.items()]
    return "\n".join([f'Model: "{model.name}"', rule, header, rule, *lines, rule, *footer])
