import os

from gpu import allocate, runtime


def work():
    allocate()
    return runtime.cudaSetDevice(int(os.environ["LOCAL_RANK"]))


if __name__ == "__main__":
    work()
