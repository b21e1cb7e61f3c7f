"""Writing a model as an ONNX file. In the order of the work:

`recording`  take the ops of a forward pass, as `tn.jit` does, on tensors that have no values
`sizes`      do that at many sizes, and find how the numbers that differ follow from the shapes
`rules`      say what each op is in ONNX
`graph`      collect the nodes and the weights
"""

import json
import os
from typing import Any

from tinynet import nests
from tinynet.files import SUFFIXES, Where, atomic
from tinynet.layers.layer import symbols_for
from tinynet.layers.symbolic import Symbol
from tinynet.models.graph import in_order, names_of
from tinynet.models.model import Model
from tinynet.saving.formats import refuse_broken, refuse_unbuilt
from tinynet.saving.objects import encode


def export_onnx(model: Model, filepath: Where, input_signature: Any = None) -> None:
    if os.fspath(filepath).endswith(SUFFIXES[False]):
        raise ValueError(f"{filepath} is a name for one of Keras's files. End it in .onnx.")
    try:
        import onnx
    except ImportError:
        raise ImportError('ONNX needs its extra: pip install ".[onnx]", in tinynet.') from None
    from tinynet.saving.exporting import graph, recording, rules, sizes

    inputs = inputs_of(model, input_signature)
    refuse_broken(model, filepath)
    try:
        steps, outputs = sizes.record_for_all_sizes(model, inputs)
        writer = graph.Writer(rules.RULES, steps)
    except recording.Refusal as refusal:
        raise ValueError(f"Cannot export {model.name!r}. {refusal}") from None
    input_names = model.input_names if model.graph else numbered("input", inputs)
    output_names = names_of(model.output) if model.graph else numbered("output", outputs)
    content = writer.model(model.name, input_names, output_names)
    if model.metadata:
        onnx.helper.set_model_props(content, {"tinynet": json.dumps(encode(model.metadata))})
    onnx.checker.check_model(content, full_check=True)
    with atomic(filepath) as draft:
        draft.write_bytes(content.SerializeToString())


def inputs_of(model: Model, signature: Any) -> Any:
    """Symbols for what the model is called on."""
    refuse_unbuilt(model)
    if signature is None:
        return model.input if model.graph else with_types(model, symbols_for(model.build_shape))
    if model.graph:
        given = in_order("input_signature", signature, model.input_names)
        signature = nests.pack(given, model.input)
    elif isinstance(signature, list | tuple) and len(signature) == 1:
        (signature,) = signature
    if not all(hasattr(x, "shape") and hasattr(x, "dtype") for x in nests.flatten(signature)):
        raise TypeError("input_signature takes a tn.Input or a batch of examples for each input.")

    def symbol(x: Any) -> Symbol:
        return Symbol((None, *x.shape[1:]), "float32" if x.dtype == "float64" else x.dtype)

    return nests.apply(symbol, signature)


def with_types(model: Model, inputs: Any) -> Any:
    """A model with a `call` of its own remembers its inputs' shapes, but not their types."""
    try:
        model.infer(nests.apply(lambda x: Symbol(x.shape, "float32"), inputs))
    except IndexError:  # so it indexes with them
        return nests.apply(lambda x: Symbol(x.shape, "int32"), inputs)
    return inputs


def numbered(stem: str, nest: Any) -> list[str]:
    count = len(nests.flatten(nest))
    if isinstance(nest, dict) and len(nest) == count:
        return list(map(str, nest))
    return [stem] if count == 1 else [f"{stem}_{i}" for i in range(count)]
