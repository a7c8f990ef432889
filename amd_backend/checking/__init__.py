"""Problems, and the records by which tests, tools and benchmarks check and time any primitive."""
