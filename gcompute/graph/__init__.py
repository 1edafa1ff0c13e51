"""Layers as lists of problems on virtual memory, and the passes over such lists. No device is needed."""
