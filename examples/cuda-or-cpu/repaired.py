"""Uses whichever accelerator there is, and the CPU only where there is none."""

import dormant


def best_device():
    return dormant.accelerator_type()
