"""The run folder: its description, its files, and reading them."""
