"""The mathematics, in plain array code. Names follow `keras.ops`."""

import sys

from tinynet import spellings
from tinynet.ops import image
from tinynet.ops.accumulating import all, any, cumprod, cumsum, prod
from tinynet.ops.activation import linear, log_softmax, relu, sigmoid, softmax, tanh
from tinynet.ops.arrays import (
    argmax,
    argmin,
    array,
    concatenate,
    convert_to_numpy,
    convert_to_tensor,
    expand_dims,
    one_hot,
    ones,
    ones_like,
    shape,
    squeeze,
    stack,
    stop_gradient,
    zeros,
    zeros_like,
)
from tinynet.ops.attention import dot_product_attention
from tinynet.ops.averaging import average_pool
from tinynet.ops.contraction import einsum
from tinynet.ops.conv import biased_conv, conv, conv_block
from tinynet.ops.conv_transpose import conv_transpose
from tinynet.ops.core import (
    absolute,
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    broadcast_to,
    cast,
    divide,
    floor_divide,
    log,
    matmul,
    max,
    mean,
    min,
    mod,
    multiply,
    negative,
    power,
    reshape,
    subtract,
    sum,
    swapaxes,
    transpose,
)
from tinynet.ops.core import absolute as abs
from tinynet.ops.core import divide as true_divide
from tinynet.ops.core import max as amax
from tinynet.ops.core import min as amin
from tinynet.ops.crossentropy import (
    binary_crossentropy,
    categorical_crossentropy,
    sparse_categorical_crossentropy,
)
from tinynet.ops.dense import affine, dense_block
from tinynet.ops.depthwise import depthwise_conv, separable_conv
from tinynet.ops.dropout import dropout
from tinynet.ops.elementwise import (
    clip,
    cos,
    exp,
    maximum,
    minimum,
    sin,
    sqrt,
    square,
    where,
)
from tinynet.ops.further import (
    average,
    cond,
    copy,
    cosh,
    count_nonzero,
    diff,
    divide_no_nan,
    dtype,
    full_like,
    hstack,
    in_top_k,
    is_tensor,
    log2,
    log10,
    log_sigmoid,
    logical_xor,
    meshgrid,
    moments,
    nan_to_num,
    ndim,
    pad,
    ravel,
    reciprocal,
    roll,
    sinh,
    size,
    tan,
    tensordot,
    vstack,
)
from tinynet.ops.loss import softmax_crossentropy
from tinynet.ops.maths import (
    arange,
    ceil,
    dot,
    equal,
    erf,
    expm1,
    eye,
    floor,
    full,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    linspace,
    log1p,
    logical_and,
    logical_not,
    logical_or,
    logsumexp,
    norm,
    normalize,
    not_equal,
    round,
    rsqrt,
    sign,
    std,
    var,
)
from tinynet.ops.matrices import diag, diagonal, outer, trace, tril, triu
from tinynet.ops.normalization import layer_normalization
from tinynet.ops.pool import max_pool
from tinynet.ops.rectifiers import (
    elu,
    gelu,
    hard_sigmoid,
    leaky_relu,
    relu6,
    selu,
    silu,
    softplus,
    softsign,
)
from tinynet.ops.rectifiers import silu as swish
from tinynet.ops.shaping import flip, moveaxis, repeat, split, take, tile, unstack
from tinynet.ops.sorting import argsort, sort, take_along_axis, top_k
from tinynet.ops.windows import Window, col2im, im2col

spellings.hint_all(globals(), but="linear shape ndim size convert_to_numpy is_tensor cond dtype")
nn = numpy = linalg = sys.modules[__name__]  # Keras also sorts its ops into these
del sys
