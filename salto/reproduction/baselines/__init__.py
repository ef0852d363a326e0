"""The ablations and learned baselines, each fitted to the lifted model's training trajectories."""
