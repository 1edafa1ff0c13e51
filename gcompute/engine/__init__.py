"""Runs models: operators, tracing, dynamic shapes, plans and their execution. It imports no file format."""
