"""Report files (JSON, CSV and HTML), charts, figures and image comparisons."""
