"""Mesa's drivers for real GPUs, over a kernel that does nothing: they compile and submit, but compute nothing."""
