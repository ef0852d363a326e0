"""The click commands, one per module. A command imports torch only when it runs."""
