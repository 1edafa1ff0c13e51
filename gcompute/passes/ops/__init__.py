"""Passes on ops, which have shapes and dtypes. Each takes a list of ops and returns another."""
