"""Fast replacements for ops. A backend's package has `load()`, which gives its array module and
its kernels by op name.

A kernel takes its op's arguments, with arrays in place of tensors. It returns `NotImplemented` for
inputs that it does not accept, and otherwise `(value, backward)`. `backward(g, needs)` returns a
gradient for each input; those that `needs` marks False may be None. It too may return
`NotImplemented`, and it is None for an op that has no gradient. A routine's kernel returns what the
routine does.
"""
