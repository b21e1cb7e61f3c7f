"""`tn.vmap`, and the transforms that are built on it. In the order of reading:

`examples`   a tensor that looks like one example, and holds them all
`vmap`       runs a function once on such tensors, and each of its ops on the whole batch
`rules`      for each op, how to do that
`loops`      one example at a time, for an op that has no rule
`jacobians`  `jacobian` and `hessian`: `vmap` of a backward pass
"""
