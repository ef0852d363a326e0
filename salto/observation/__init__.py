"""Observation operators: linear maps from states to readings."""
