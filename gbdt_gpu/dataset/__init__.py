"""`Dataset`, and the stores that hold its bins."""
