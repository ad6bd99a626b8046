"""The losses on censored times, and their concordance."""
