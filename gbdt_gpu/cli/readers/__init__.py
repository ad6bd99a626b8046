"""Reading CSV, Parquet and SVMlight files.

`formats` opens a file as a `Sheet` of cells, and `columns` decides what the cells mean.
"""
