"""Finds checkpoints that are loaded with no `map_location`."""

import ast
import itertools
import re

from ...rules import unmapped_load
from ...source_files import last_name
from ...source_files.syntax import argument, key_of, split_words, words_in
from .. import spelling
from ..fixes.edits import Edit, Fix
from ..scope import Scope, Site
from ..summary import Use
from .values import assigned_name, reads_of

# A file that calls one of these runs as one rank of several.
DISTRIBUTED = {"init_process_group", "DistributedDataParallel", "get_rank", "barrier"}


def _holds_weights(call: ast.Call, path: ast.expr, scope: Scope) -> bool:
    """Return True if the file looks to be a checkpoint, which a GPU is likely to have saved."""
    words = (words_in([path]) - {"model"}).union(split_words(assigned_name(call, scope)))
    if any(map(spelling.ON_THE_CPU.fullmatch, words)):
        return False
    # What is taken from it, or what it is given to, tells too: `load_state_dict` is such a name.
    for read in (call, *reads_of(call, scope)):
        for user in itertools.islice(scope.ancestors(read), 2):
            words.update(split_words(key_of(user) or last_name(user)))
    # A function that hands back whatever file it is given may well be given a checkpoint.
    is_handed_on = isinstance(scope.parents[call], ast.Return) and scope.is_from_parameter(path)
    return is_handed_on or any(map(spelling.CHECKPOINT.fullmatch, words))


def _is_known(path: ast.expr, scope: Scope) -> bool:
    """Return True if the file is published, is this rank's own, or was saved by this function."""
    words = words_in(scope.sources(path))
    if "rank" in words or any(map(spelling.PUBLISHED.fullmatch, words)):
        return True
    saves = (s for s in scope.parents if isinstance(s, ast.Call) and last_name(s) == "save")
    plain = (save for save in saves if scope.parents.get(scope.parents[save]) is scope.node)
    return any(ast.dump(path) in map(ast.dump, save.args[1:2]) for save in plain)


def find(site: Site) -> Use | None:
    scope, source = site.scope, site.scope.notes.source
    call = scope.parents[site.node] if scope.origin(site.node) == "torch.load" else None
    if not isinstance(call, ast.Call) or call.func is not site.node:
        return None
    path, location = argument(call, 0, "f"), argument(call, 1, "map_location", None)
    is_mapped = location is not None and ast.unparse(location) != "None"
    if path is None or isinstance(path, ast.Starred) or is_mapped:
        return None
    if not _holds_weights(call, path, scope) or _is_known(path, scope):
        return None
    end = max([*map(source.end, call.args), *map(source.end, call.keywords)])
    is_plain = not location and re.fullmatch(r"[\s,]*\)", source.between(end, source.end(call)))
    fix = Fix((Edit(end, end, ', map_location="cpu"'),), is_safe=False) if is_plain else None
    is_alone = DISTRIBUTED.isdisjoint(scope.notes.called)
    return site.use(unmapped_load.IN_A_LIBRARY if is_alone else unmapped_load.IN_A_JOB, fix)
