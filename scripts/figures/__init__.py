"""Figures that explain k-means."""
