"""What the window primitives share: hip_kernels/window/, seen from Python."""
