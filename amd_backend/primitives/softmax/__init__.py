"""Softmax and log-softmax, along any axis."""
