"""The primitives: for each, its validation, its choice of kernels and its functions."""
