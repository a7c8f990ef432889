"""The benchmark, the stress tests and the offline checks. They run from the checkout."""
