"""A learner for each family of derived features that `derived_features` can name."""
