"""Statistics, figures and reports: reads results, never trains."""
