"""The variables through which launchers tell a worker its rank."""

from collections.abc import Mapping
from typing import NamedTuple


class RankVariables(NamedTuple):
    local_rank: str
    rank: str
    world_size: str


LAUNCHERS = (
    RankVariables("LOCAL_RANK", "RANK", "WORLD_SIZE"),
    RankVariables("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    RankVariables("MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE"),
    RankVariables("SLURM_LOCALID", "SLURM_PROCID", "SLURM_NTASKS"),
)

RANK_VARIABLES = tuple(name for launcher in LAUNCHERS for name in launcher)


def local_rank(environ: Mapping[str, str]) -> int | None:
    """The worker's rank on its node, else its global rank. None outside a job of several ranks."""
    for launcher in LAUNCHERS:
        if environ.get(launcher.world_size) == "1":
            continue
        for name in (launcher.local_rank, launcher.rank):
            if environ.get(name, "").isdecimal():
                return int(environ[name])
    return None
