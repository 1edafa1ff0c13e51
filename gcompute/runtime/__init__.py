"""Devices, tensors, and the programs that `compile` makes of graphs."""
