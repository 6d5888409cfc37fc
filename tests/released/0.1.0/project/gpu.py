import ctypes
import os

driver, runtime = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libcudart.so.13")


def allocate():
    return runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(8))


def in_fork(function, *arguments):
    if (child := os.fork()) == 0:
        os._exit(function(*arguments))
    return os.waitpid(child, 0)[1]
