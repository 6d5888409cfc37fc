"""Prints each figure as a ratio to its peer. The two take turns, and the medians are compared."""

import statistics
import subprocess
import sys
import time

PYTHON = sys.executable
RUN = [PYTHON, "-m", "dormant", "run", "--machine", "2xh100", "--"]
FIRST_QUESTION = [PYTHON, "-c", "import torch; torch.cuda.is_available()"]


def seconds(command):
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def compare(label, ours, peer, rounds, measure=seconds):
    pairs = [(measure(ours), measure(peer)) for _ in range(rounds + 1)][1:]  # one to warm up
    our_time, peer_time = map(statistics.median, zip(*pairs, strict=True))
    print(f"{our_time / peer_time:5.2f}x  {label}  ({our_time:.3g} s against {peer_time:.3g} s)")


if __name__ == "__main__":
    compare("`run` on is_available(), to the plain run", RUN + FIRST_QUESTION, FIRST_QUESTION, 15)
