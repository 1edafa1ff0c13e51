"""Lowering: each function here adds to a graph the ops that compute one kind of operation."""
