"""Starts programs on a machine, under the recorder."""
