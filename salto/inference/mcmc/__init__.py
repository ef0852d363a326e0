"""Markov chain Monte Carlo and importance sampling for a batch of cases."""
