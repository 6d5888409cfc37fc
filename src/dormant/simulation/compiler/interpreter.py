"""Runs a compiled graph with ordinary kernels, each called as if from its line in the program."""

import copy
import functools
import re
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch.fx.node import map_arg

from ... import torch_compat
from ...torch_compat import compiler
from ..callers import NOT_THE_PROGRAMS, frame_at
from . import flex

FRAME = re.compile(r'File "(.*)", line (\d+), in (\S+)')
# A device's kernel may lay a result out in another way than the one that was traced.
VIEWS = (torch.ops.aten.view.default, torch_compat.operator("aten::_unsafe_view"))

_call = lambda function, args, options: function(*args, **options)  # noqa: E731


@functools.cache
def _caller_at(trace: str) -> Callable[..., Any]:
    """Return a function that makes a call from the program's innermost line in a traceback."""
    for path, line, function in reversed(FRAME.findall(trace)):
        module = frame_at(path, int(line), function)[3]
        if module.partition(".")[0] not in NOT_THE_PROGRAMS:
            code = _call.__code__.replace(
                co_filename=path, co_firstlineno=int(line), co_name=function
            )
            return FunctionType(code, {"__name__": module})
    return _call


def copy_of(module: Any) -> Any:
    """Return a copy of a graph and its subgraphs, since Inductor rewrites the original."""
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    for node in graph.nodes:
        if node.target in VIEWS:
            node.target = torch.ops.aten.reshape.default
    own = torch.fx.GraphModule(module, graph)
    for name, child in own.named_children():
        if isinstance(child, torch.fx.GraphModule):
            setattr(own, name, copy_of(child))
    return own


class Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    """Takes a list of arguments and empties it, as the code that Inductor writes does."""

    def __init__(self, module: Any) -> None:
        super().__init__(copy_of(module))
        self.extra_traceback = False
        flex.fuse(self.module)
        compiler.mark_boxed(self)

    def run_node(self, node: Any) -> Any:
        if node.op != "call_function":
            return super().run_node(node)
        args, options = map_arg((node.args, node.kwargs), self.env.__getitem__)
        return _caller_at(node.meta.get("stack_trace") or "")(node.target, args, options)

    def __call__(self, arguments: list[Any]) -> Any:
        own = copy.copy(self)  # so that threads do not share their values
        with torch_compat.without_autograd():
            results = own.boxed_run(arguments)
        own.env.clear()
        return results
