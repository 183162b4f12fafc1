"""One module for each command. Their heavy imports are lazy, so that `--help` is fast."""
