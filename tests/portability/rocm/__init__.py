"""Runs the rocm device with no AMD GPU: on AMD's real runtime over a model, or on a stand-in."""
