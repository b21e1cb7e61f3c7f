"""TensorFlow's spellings: `from tinynet import tensorflow as tf`. `tf.keras` is tinynet itself."""

import builtins
import logging
import sys

import numpy as np
from numpy import newaxis

import tinynet as keras
from tinynet import absent, initializers, losses, metrics, optimizers
from tinynet.autodiff import Tensor
from tinynet.ops import cond, is_tensor, meshgrid, roll
from tinynet.tape import GradientTape
from tinynet.tensorflow import config, data, image, linalg, math, nn, random, summary, train
from tinynet.tensorflow.arrays import (
    argsort,
    boolean_mask,
    broadcast_to,
    cast,
    concat,
    expand_dims,
    eye,
    fill,
    gather,
    gather_nd,
    identity,
    linspace,
    one_hot,
    ones,
    ones_like,
    pad,
    range,
    rank,
    repeat,
    reshape,
    reverse,
    shape,
    size,
    sort,
    split,
    squeeze,
    stack,
    stop_gradient,
    tile,
    transpose,
    unstack,
    where,
    zeros,
    zeros_like,
)
from tinynet.tensorflow.config import device
from tinynet.tensorflow.functions import TensorSpec, function, map_fn, print
from tinynet.tensorflow.gradients import custom_gradient
from tinynet.tensorflow.linalg import einsum, matmul, norm, tensordot
from tinynet.tensorflow.math import (
    abs,
    add,
    add_n,
    argmax,
    argmin,
    clip_by_global_norm,
    clip_by_norm,
    clip_by_value,
    cos,
    cumsum,
    divide,
    equal,
    exp,
    floor,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    pow,
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
    round,
    sigmoid,
    sign,
    sin,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    truediv,
)
from tinynet.tensorflow.tensors import TensorShape, Variable, constant, convert_to_tensor
from tinynet.tensorflow.train import Module

__version__ = f"2.22.0+tinynet.{keras.__version__}"  # the release whose spellings these are
version = absent.namespace("version", VERSION=__version__)

float16, float32, float64 = map(np.dtype, ["float16", "float32", "float64"])
int8, int16, int32, int64 = map(np.dtype, ["int8", "int16", "int32", "int64"])
uint8, uint16, uint32, bool = map(np.dtype, ["uint8", "uint16", "uint32", "bool"])
double = float64

dtypes = absent.namespace(
    "dtypes", cast=cast, **{name: x for name, x in vars().items() if isinstance(x, np.dtype)}
)
zeros_initializer, ones_initializer = initializers.Zeros, initializers.Ones
constant_initializer, random_normal_initializer = initializers.Constant, initializers.RandomNormal
random_uniform_initializer = initializers.RandomUniform

test = absent.namespace(
    "test",
    gpu_device_name=config.gpu_device_name,
    is_gpu_available=lambda: config.gpu_device_name() != "",
    is_built_with_cuda=lambda: config.gpu_device_name() != "",
)


def get_logger() -> logging.Logger:
    """Python's logger for tinynet, to which it writes nothing."""
    return logging.getLogger("tinynet")


def executing_eagerly() -> builtins.bool:
    """Always true: a tensor's values can be read anywhere, even in a `function`."""
    return True


absent.install()
sys.meta_path.insert(0, absent.Alias())
