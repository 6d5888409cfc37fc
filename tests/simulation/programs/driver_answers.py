"""Puts questions to the CUDA driver and runtime, real or simulated, and prints the answers as JSON.

Each question is Python, in which a name that starts with `cu` or `nvml` is that C function, and is
asked in a forked process of its own. Its answer lists each statement's value. With `--no-gpu`, only
those are asked that need no device.
"""

import ast
import ctypes
import json
import os
import re
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from ctypes import byref, c_int, c_int64, c_void_p

from driver_questions import WITH_ONE_GPU, WITHOUT_A_DEVICE

LIBRARIES = {"cuda": "libcudart.so.13", "cu": "libcuda.so.1", "nvml": "libnvidia-ml.so.1"}
QUESTIONS = WITHOUT_A_DEVICE + ([] if "--no-gpu" in sys.argv else WITH_ONE_GPU)
FUNCTIONS = set(re.findall(r"\b(?:cuda|cu|nvml)[A-Z]\w+", "\n".join(QUESTIONS)))


class Out(ctypes.Array):
    """Room for whatever a function gives back."""

    _type_, _length_ = ctypes.c_char, 4096
    int = property(lambda self: c_int.from_buffer(self).value)
    pointer = property(lambda self: c_void_p.from_buffer(self).value or 0)
    text = property(lambda self: self.value.decode())

    def ints(self, count):
        return list((c_int * count).from_buffer(self))


class Handle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


def function(name):
    found = ctypes.CDLL(LIBRARIES[re.match("[a-z]+", name)[0]])[name]
    if name.startswith("cudaGetError"):
        found.restype = ctypes.c_char_p
    return lambda *given: found(*(c_int64(a) if isinstance(a, int) else a for a in given))


def made(create, *arguments):
    out = Out()
    assert create(out, *arguments) == 0
    return out.pointer


def state():
    if function("cuDevicePrimaryCtxGetState")(0, Out(), byref(active := c_int())):
        return "asleep"
    return "context" if active.value else "started"


def gpu_uuid():
    assert function("nvmlInit_v2")() == 0
    gpu = made(lambda out: function("nvmlDeviceGetHandleByIndex_v2")(0, out))
    out = Out()
    assert function("nvmlDeviceGetUUID")(gpu, out, 96) == 0
    return out.text


def in_thread(source):
    thread = threading.Thread(target=lambda: answers.extend(evaluate(source)))
    answers = []
    thread.start()
    thread.join()
    return answers


def in_fork(source):
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(20)
            os.write(writing, json.dumps(evaluate(source), default=bytes.decode).encode())
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)
    status = os.waitpid(child, 0)[1]
    answer = json.loads(os.read(reading, 1 << 16)) if status == 0 else "crashes"
    os.close(reading)
    return answer


def evaluate(source):
    answers = []
    for statement in ast.parse(source).body:
        if not isinstance(statement, ast.Expr):
            exec(ast.unparse(statement), names)
            continue
        try:
            answers.append(eval(ast.unparse(statement), names))
        except AssertionError:
            answers.append("cannot")
    return answers


names = globals() | {name: function(name) for name in FUNCTIONS} | {"out": Out(), "other": Out()}

if __name__ == "__main__":
    with ProcessPoolExecutor(6) as pool:
        answers = dict(zip(QUESTIONS, pool.map(in_fork, QUESTIONS), strict=True))
    print("{", ",\n".join(json.dumps({q: a})[1:-1] for q, a in answers.items()), "}", sep="\n")
