"""The simulated machine's nvidia-smi. All that it prints comes from the simulated NVML."""
