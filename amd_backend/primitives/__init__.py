"""One module for each primitive, or a package of `ops`, `variants` and `functions`."""
