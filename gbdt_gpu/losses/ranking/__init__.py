"""Learning to rank: queries, their metrics, and the losses on their pairs."""
