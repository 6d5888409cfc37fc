"""Which work on a device is ordered after which, and the uses of memory that nothing orders."""
