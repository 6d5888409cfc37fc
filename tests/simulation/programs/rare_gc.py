"""Import this before torch. Collecting garbage is a third of the time that its import takes."""

import atexit
import gc

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
