"""Measures a GPU when it is first used, and checks its optional features. The figures are kept on disk."""
