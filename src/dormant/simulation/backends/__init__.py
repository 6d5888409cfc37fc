"""A module for each family of devices. See protocol.py, and the table in startup.py."""
