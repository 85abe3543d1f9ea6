"""The figures of any sweep, and the data behind any figure."""
