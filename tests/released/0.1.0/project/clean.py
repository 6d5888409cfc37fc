import os
import subprocess

from gpu import allocate, in_fork

os.environ["CUDA_VISIBLE_DEVICES"] = "0"
del os.environ["CUDA_VISIBLE_DEVICES"]
in_fork(allocate)
subprocess.run(["true"])
allocate()
