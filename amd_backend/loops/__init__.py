"""The planning that primitives share: each is a map, a reduction or a window."""
