"""A fitted model: its trees, link and task, and its file."""
