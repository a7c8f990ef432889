"""The primitives that map element to element. They run on the kernels of reorder."""
