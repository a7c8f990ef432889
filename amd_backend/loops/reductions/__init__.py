"""Reductions: the members of each segment of an array are combined."""
