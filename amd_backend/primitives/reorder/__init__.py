"""Reorder: any layout and type to any other."""
