"""Devices, batching, automatic differentiation, seeds, progress, atomic writes and executors."""
