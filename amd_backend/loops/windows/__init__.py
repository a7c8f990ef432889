"""Windows: each element of the result comes from a few neighbouring positions."""
