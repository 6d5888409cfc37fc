"""A module for each library other than torch. startup.py loads it along with the library."""
