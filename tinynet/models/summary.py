"""The table that `Model.summary` prints."""

from collections.abc import Container, Iterator, Sequence
from typing import Any


def layers_between(model: Any, names: Sequence[str] | None) -> list[Any]:
    if names is None:
        return model.layers
    first, last = sorted(model.layers.index(model.get_layer(name)) for name in names)
    return model.layers[first : last + 1]


def layer_rows(
    model: Any, expand_nested: bool, shown: Container[Any], indent: str = ""
) -> Iterator[list[str]]:
    for layer, shape in zip(model.layers, model.layer_shapes()):
        if layer not in shown:
            continue
        kind = "Functional" if type(layer).__name__ == "Model" else type(layer).__name__
        count = f"{layer.count_params():,}" if layer.built else "0 (unbuilt)"
        trainable = "NY"[layer.trainable] if layer.weights else "-"
        yield [f"{indent}{layer.name} ({kind})", str(shape or "?"), count, trainable]
        if expand_nested and hasattr(layer, "layer_shapes"):
            yield from layer_rows(layer, expand_nested, layer.layers, indent + "  ")


def summary_table(
    model: Any,
    expand_nested: bool,
    show_trainable: bool,
    layer_range: Sequence[str] | None,
    line_length: int | None,
    positions: Sequence[float] | None,
) -> str:
    rows = [["Layer (type)", "Output Shape", "Param #", "Trainable"]]
    rows += layer_rows(model, expand_nested, layers_between(model, layer_range))
    widths = [max(map(len, column)) for column in zip(*rows)][:3]
    if line_length or positions:
        room = (line_length or 80) - 6 - len("   Trainable") * show_trainable  # less the gaps
        ends = [round(end * room) if end <= 1 else int(end) for end in positions or (0.45, 0.8)]
        widths[0] = max(widths[0], ends[0])
        widths[1] = max(widths[1], ends[1] - widths[0])
        widths[2] = max(widths[2], room - widths[0] - widths[1])
    first, second, third = widths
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
