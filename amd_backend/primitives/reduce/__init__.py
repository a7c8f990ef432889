"""Reduce: sums, products, extremes and norms over any axes."""
