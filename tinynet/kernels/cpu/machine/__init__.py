"""What the kernels stand on: the CPU's vectors, threads and memory, and the way to machine code.

`jit` turns a function into LLVM's IR, `units` that into an object file, `disk` keeps those, and
`workshop` makes the missing ones and loads them.
"""
