"""Runs of the command: finds the inputs, plans their outputs, and runs a job for each."""
