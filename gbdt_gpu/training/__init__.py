"""From a labelled `Dataset` to a model: defaults, validation and the boosting loop."""
