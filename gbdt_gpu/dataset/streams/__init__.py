"""Tables that arrive in batches, and of which only the bins are kept."""
