"""What is installed, and what each vendor's variable makes visible. Nothing here starts a driver.

These modules are on the path of a first device count, so they import as little as they can.
"""
