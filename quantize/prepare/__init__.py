"""Preprocessing between decoding an image and fitting its palette."""
