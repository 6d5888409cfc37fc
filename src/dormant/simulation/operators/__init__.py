"""torch's operators for a simulated device. Most run the CPU's kernel on the device's memory."""
