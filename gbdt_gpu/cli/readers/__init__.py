"""Reading CSV, Parquet and SVMlight files."""
