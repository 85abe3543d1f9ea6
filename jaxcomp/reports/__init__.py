"""Statistics, figures and the page, for any sweep. Nothing here trains."""
