"""The mathematics, in plain array code. Names follow `keras.ops`."""

from tinynet.autodiff import (
    add,
    broadcast_to,
    cast,
    divide,
    log,
    matmul,
    max,
    mean,
    multiply,
    negative,
    power,
    reshape,
    subtract,
    sum,
    swapaxes,
    transpose,
)
from tinynet.autodiff import as_tensor as convert_to_tensor
from tinynet.ops.activation import linear, log_softmax, relu, sigmoid, softmax, tanh
from tinynet.ops.arrays import (
    argmax,
    argmin,
    concatenate,
    convert_to_numpy,
    expand_dims,
    one_hot,
    ones,
    ones_like,
    pad,
    shape,
    squeeze,
    stack,
    stop_gradient,
    zeros,
    zeros_like,
)
from tinynet.ops.conv import biased_conv, conv, conv_block
from tinynet.ops.dense import affine, dense_block
from tinynet.ops.dropout import dropout
from tinynet.ops.elementwise import (
    abs,
    clip,
    cos,
    exp,
    maximum,
    min,
    minimum,
    sin,
    sqrt,
    square,
    where,
)
from tinynet.ops.loss import softmax_crossentropy
from tinynet.ops.pool import max_pool
from tinynet.ops.windows import Window, col2im, im2col
