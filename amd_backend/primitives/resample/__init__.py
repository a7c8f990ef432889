"""Resampling to another size."""
