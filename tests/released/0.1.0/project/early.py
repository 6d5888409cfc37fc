import os

import app
from gpu import allocate, driver, in_fork

os.environ["CUDA_VISIBLE_DEVICES"] = "1"
allocate()
if in_fork(driver.cuInit, 0):
    raise SystemExit("the worker failed")
