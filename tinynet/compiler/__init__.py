"""`tn.jit`. In the order of the work:

`function`, `recording`  run the user's Python, and check each op against the earlier calls'
`pieces`                 give the backward pass a graph of a few large nodes
`shortcuts`, `own`       skip tinynet's own Python while nothing has been assigned to it
`rewrite`                match neighbouring ops to kernels
`lowering`, `values`     run the ops' own lines, forward and backward, on arrays with no values
`loops`                  group what those lines did into loops
`cpu`, `cuda`            write each loop in LLVM or in CUDA C, with the help of `formulas`
`program`                give the launches their buffers, and play them from a tape
"""
