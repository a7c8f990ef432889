"""Compiles kernels for GPUs that are not present, and reads what comes out."""
