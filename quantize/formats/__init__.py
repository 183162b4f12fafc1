"""Readers and writers of image, palette and report files."""
