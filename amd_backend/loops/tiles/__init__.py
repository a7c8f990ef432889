"""Products on the matrix cores: the planning that matmul and its kin share."""
