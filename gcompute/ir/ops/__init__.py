"""The kinds of work that kernels do, one a file. Every layer is built from these.

An op's axes are in the order that suits memory: `out` is written in texels along its last axis, and the
others are its *leading* axes. Each result passes through `epilogue`, an elementwise expression, on its way to `out`.
"""
