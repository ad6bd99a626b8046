"""Writing a model in other libraries' formats."""
