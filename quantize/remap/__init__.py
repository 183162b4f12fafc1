"""Mapping of pixels to palette indices."""
