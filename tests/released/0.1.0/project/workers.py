import os

from gpu import in_fork
from rank import work


def start(rank):
    os.environ["LOCAL_RANK"] = str(rank)
    return work()


for rank in range(3):
    in_fork(start, rank)
