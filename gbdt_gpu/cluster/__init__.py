"""Fitting and predicting on Dask collections. Dask is imported only when one is given."""
