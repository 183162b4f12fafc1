"""Data types, settings, errors, threading and file utilities shared by all stages."""
