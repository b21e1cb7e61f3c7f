"""tinynet: a readable, fast neural-network engine."""

import inspect
from typing import TYPE_CHECKING

from tinynet.interrupts import uninterrupted

with uninterrupted():
    from tinynet import (
        activations,
        backend,
        callbacks,
        datasets,
        initializers,
        layers,
        losses,
        metrics,
        models,
        ops,
        optimizers,
        own,
        pictures,
        plots,
        preprocessing,
        random,
        regularizers,
        saving,
        spellings,
        study,
        utils,
    )
    from tinynet.autodiff import Tensor, no_grad
    from tinynet.backend import get_backend, set_backend, use_backend
    from tinynet.batching.jacobians import hessian, jacobian
    from tinynet.batching.vmap import vmap
    from tinynet.compiler.function import jit
    from tinynet.layers import Input, Layer
    from tinynet.layers.variable import Variable
    from tinynet.losses import Loss
    from tinynet.metrics import Metric
    from tinynet.models import Model, Sequential
    from tinynet.ops import numpy_names as _
    from tinynet.optimizers import Optimizer
    from tinynet.regularizers import Regularizer
    from tinynet.study import detect_anomaly, draw_graph, explain, reports
    from tinynet.study.gradcheck import gradcheck
    from tinynet.transforms import grad, gradients, jvp, value_and_grad, vjp
    from tinynet.user_ops import op

__version__ = "0.2.0"


if not TYPE_CHECKING:  # or a misspelt name would pass mypy

    def __getattr__(name: str) -> None:
        is_an_op = not name.startswith("_") and callable(vars(ops).get(name))
        raise spellings.missing("tn", name, f"tn.ops.{name}" if is_an_op else None)


own.declare([ops, *filter(inspect.ismodule, vars(ops).values()), activations, losses, metrics])
backend.set_backend_from_environment()
