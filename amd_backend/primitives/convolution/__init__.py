"""Convolution and deconvolution, which is its transpose."""
