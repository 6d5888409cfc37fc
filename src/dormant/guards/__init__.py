"""Keeps the driver asleep, or says who woke it, from inside a program and with no launcher."""
