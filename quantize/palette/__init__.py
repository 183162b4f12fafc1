"""Palette construction from a color histogram."""
