"""The kinds of work that kernels do, one a file. Every node is lowered to these.

An op's axes are in memory order: `out` is written in texels along its last axis, and the
others are its *leading* axes. Each result passes through `epilogue`, an elementwise expression, on its way to `out`.
"""
