"""Pixel packing, color profiles, working spaces and histograms."""
