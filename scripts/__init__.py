"""Scripts that the Makefile's targets run."""
