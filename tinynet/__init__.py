"""tinynet: a readable, fast neural-network engine."""

import inspect

from tinynet.interrupts import uninterrupted

with uninterrupted():
    from tinynet import (
        absent,
        activations,
        backend,
        callbacks,
        config,
        constraints,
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
        study,
        utils,
    )
    from tinynet.autodiff import Tensor, no_grad
    from tinynet.backend import get_backend, set_backend, use_backend
    from tinynet.batching.jacobians import hessian, jacobian
    from tinynet.batching.vmap import vmap
    from tinynet.compiler.function import jit
    from tinynet.constraints import Constraint
    from tinynet.initializers import Initializer
    from tinynet.layers import Input, Layer
    from tinynet.layers.symbolic import Symbol as KerasTensor
    from tinynet.layers.variable import Variable
    from tinynet.losses import Loss
    from tinynet.metrics import Metric
    from tinynet.models import Model, Sequential
    from tinynet.ops import numpy_names as _
    from tinynet.optimizers import Optimizer
    from tinynet.regularizers import Regularizer
    from tinynet.study import detect_anomaly, draw_graph, explain, reports
    from tinynet.study.gradcheck import gradcheck
    from tinynet.tape import GradientTape
    from tinynet.transforms import grad, gradients, jvp, value_and_grad, vjp
    from tinynet.user_ops import op

__version__ = "0.2.0"


def version() -> str:
    """tinynet's version."""
    return __version__


absent.install()
_further = losses.base, losses.further, metrics.further, optimizers.further, optimizers.variants
_ops = [x for x in vars(ops).values() if inspect.ismodule(x) and x.__name__.startswith("tinynet.")]
own.declare([ops, *_ops, activations, losses, metrics, *_further])
backend.set_backend_from_environment()
