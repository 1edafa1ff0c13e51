"""Nodes, and the ops on virtual memory that they lower to. No device is needed."""
