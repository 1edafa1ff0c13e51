"""Layers, and the problems on virtual memory that they lower to. No device is needed."""
