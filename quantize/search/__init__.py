"""Searches that repeat palette fitting and remapping, to choose K or to refit a palette."""
