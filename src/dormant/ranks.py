"""Reads a worker's rank from the variables that its launcher has set."""

from collections.abc import Iterable, Mapping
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


def _launchers_at_work(environ: Mapping[str, str]) -> list[RankVariables]:
    return [launcher for launcher in LAUNCHERS if environ.get(launcher.world_size) != "1"]


def _first_number(environ: Mapping[str, str], names: Iterable[str]) -> int | None:
    return next((int(environ[name]) for name in names if environ.get(name, "").isdecimal()), None)


def local_rank(environ: Mapping[str, str]) -> int | None:
    """Return the worker's rank on its node, else its global rank, or None if there is one rank."""
    launchers = _launchers_at_work(environ)
    return _first_number(environ, (name for v in launchers for name in (v.local_rank, v.rank)))


def global_rank(environ: Mapping[str, str]) -> int | None:
    """Return the worker's rank in the whole job, or None if there is only one rank."""
    return _first_number(environ, (launcher.rank for launcher in _launchers_at_work(environ)))
