"""Write an op, get its gradient wrong, and let finite differences say so."""

import numpy as np

import tinynet as tn


@tn.op
def softplus(x):
    # The value comes from the array. The rule turns g, the result's gradient, into x's.
    return np.logaddexp(0, x.data), lambda g, y: g * tn.ops.sigmoid(x)


@tn.op
def faulty_softplus(x):
    return np.logaddexp(0, x.data), lambda g, y: g * tn.ops.sigmoid(y)  # y should be x


values = np.random.default_rng(0).normal(size=(2, 3))
print(tn.gradcheck(softplus, values))
print(tn.gradcheck(faulty_softplus, values))
