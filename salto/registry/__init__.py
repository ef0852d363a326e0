"""The plugin hooks and registry. Nothing here imports torch."""
