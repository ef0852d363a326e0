"""The default encoder: a learned pointwise term, integrated in time in a reduced basis."""
