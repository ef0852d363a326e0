"""Checks that a system keeps its contract. Each returns what it measured, or raises `SaltoError`."""
