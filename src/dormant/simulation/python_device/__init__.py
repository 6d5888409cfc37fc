"""The parts of a device that torch's C++ does not know, from which backends are built."""
