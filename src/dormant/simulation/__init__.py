"""Simulated machines. The driver, runtime and NVML themselves are in native/simulation."""
