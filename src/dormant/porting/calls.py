"""Wraps each way to ask torch for CUDA that fails on a machine with none.

What only does nothing there, as `torch.autocast("cuda")` does, is left as it is, and
`torch.cuda.is_available()` stays false. So the program takes the branches that a plain run would.
"""

import functools
import inspect
from typing import Any

import torch
import torch.distributed as dist

from ..calls.portability import RAISING
from ..simulation.python_device import legacy_types
from ..simulation.python_device.wrappers import converting, proxy_class, wrap, wrapped
from ..torch_compat import bindings
from .target import Target

CUDA_FUNCTIONS = (*sorted(RAISING), "initial_seed", "is_current_stream_capturing")
CUDA_TYPE = "torch.cuda."
# These take a device, and are no operators.
FROM_DATA = ("tensor", "as_tensor", "asarray")
RESTORE_PRIORITY = 19  # just before CUDA's


def _redirect_factories(target: Target) -> None:
    make = converting(device=target.place_or_index, pin_memory=target.pins)
    operators = bindings.operators_that_take_a_device() - {"to"}
    wrap(torch.Tensor, [*operators, "new_tensor"], make)
    spaces = [(torch, name, name) for name in (*operators, *FROM_DATA)]
    spaces += [(torch.fft, name.removeprefix("fft_"), name) for name in operators if "fft_" in name]
    spaces = [space for space in spaces if inspect.isbuiltin(vars(space[0]).get(space[1]))]
    wrappers = {operator: wrapped(getattr(owner, name), make) for owner, name, operator in spaces}
    bindings.script_as(wrappers)  # first, so that TorchScript has met the originals
    for owner, name, operator in spaces:
        setattr(owner, name, wrappers[operator])


def _redirect_moves(target: Target) -> None:
    def cuda(original: Any, tensor: Any, device: Any = None, *args: Any, **options: Any) -> Any:
        if not target.redirects("call", ".cuda()", f'.to("{target.kind}")'):
            return original(tensor, device, *args, **options)
        index = device if device is None or type(device) is int else torch.device(device).index
        return tensor.to(target.device(index), None, *args, **options)

    def pin_memory(original: Any, tensor: Any, /, *args: Any, **options: Any) -> Any:
        is_skipped = target.is_cpu and target.redirects("pinning", ".pin_memory()", "")
        return tensor if is_skipped else original(tensor, *args, **options)

    def restore(storage: Any, location: str) -> Any:
        given = target.renamed(location)
        if given is location or not target.redirects("load", location, given):
            return None
        return torch.serialization.default_restore_location(storage, given)

    wrap(torch.Tensor, "to", converting(target.place_or_index, device=target.place_or_index))
    wrap(torch.Tensor, "cuda", cuda)
    wrap(torch.Tensor, "pin_memory", pin_memory)
    wrap(bindings.device_context_class(), "__init__", converting(target.place, device=target.place))
    torch.serialization.register_package(RESTORE_PRIORITY, lambda storage: None, restore)


def _redirect_legacy_types(target: Target) -> None:
    def dtype_of(kind: Any) -> Any:
        """Return the dtype of a CUDA tensor type that is to be redirected, and else None."""
        name = kind if isinstance(kind, str) else getattr(kind, "__name__", "")
        short = name.removeprefix(CUDA_TYPE)
        is_cudas = name.startswith(CUDA_TYPE) and short in legacy_types.NAMES
        if is_cudas and target.redirects("call", name, f"{short} on the {target.kind}"):
            return getattr(torch, short).dtype
        return None

    def place(name: str, index: Any) -> Any:
        return target.device(index) if dtype_of(CUDA_TYPE + name) else torch.device("cuda", index)

    def convert(original: Any, tensor: Any, dtype: Any = None, *args: Any, **options: Any) -> Any:
        if wanted := dtype_of(dtype):
            return tensor.to(target.device(), wanted)
        return original(tensor, dtype, *args, **options)

    def set_default(original: Any, kind: Any) -> None:
        if not (dtype := dtype_of(kind)):
            return original(kind)  # type: ignore[no-any-return]
        torch.set_default_dtype(dtype)
        return torch.set_default_device(target.device())  # type: ignore[no-any-return]

    for name in legacy_types.NAMES:
        kind = legacy_types.tensor_type("cuda", name, functools.partial(place, name))
        setattr(torch.cuda, name, kind)
    wrap(torch.Tensor, "type", convert)
    wrap(torch, "set_default_tensor_type", set_default)


def _redirect_cuda_module(target: Target) -> None:
    def call(name: str, original: Any, /, *args: Any, **options: Any) -> Any:
        first = next(iter((*args, *options.values())), None)
        does_nothing = (type(first) is int and first < 0) or (name == "device" and first is None)
        given = f"torch.{target.kind}.{name}()"
        if does_nothing or not target.redirects("call", f"torch.cuda.{name}()", given):
            return original(*args, **options)
        options = {key: target.renamed(value) for key, value in options.items()}
        return getattr(target.module, name)(*map(target.renamed, args), **options)

    def capability(original: Any, device: Any = None) -> Any:
        """Return (0, 0), so that the program counts on no feature of a GPU."""
        is_redirected = target.redirects("call", "torch.cuda.get_device_capability()", "(0, 0)")
        return (0, 0) if is_redirected else original(device)

    def construct(name: str, theirs: Any, /, *args: Any, **options: Any) -> Any:
        asked = args[0] if args else options.get("device")
        if (given := target.place(asked)) is asked:
            return theirs(*args, **options)
        options.pop("device", None)
        return getattr(torch, name)(given, *args[1:], **options)

    for name in CUDA_FUNCTIONS:
        theirs, handler = getattr(torch.cuda, name), functools.partial(call, name)
        replace = proxy_class if isinstance(theirs, type) else wrapped
        setattr(torch.cuda, name, replace(theirs, handler))
    wrap(torch.cuda, "get_device_capability", capability)
    for name in ("Generator", "Stream", "Event"):
        handler = functools.partial(construct, name)
        setattr(torch, name, proxy_class(getattr(torch, name), handler))


def _redirect_process_groups(target: Target) -> None:
    def device_id(device: Any) -> Any:
        placed = target.place_or_index(device)
        return None if target.is_cpu and placed is not device else placed

    def replicate(original: Any, /, *args: Any, **options: Any) -> Any:
        call = inspect.signature(original).bind(*args, **options)
        given = call.arguments
        asked = list(given.get("device_ids") or ())
        placed = [target.place_or_index(device) for device in asked]
        if placed != asked:
            output = target.renamed(given.get("output_device"))
            given["device_ids"] = None if target.is_cpu else placed
            given["output_device"] = None if target.is_cpu else output
        return original(*call.args, **call.kwargs)

    connect = converting(target.place_backend, backend=target.place_backend, device_id=device_id)
    mesh = converting(target.place, device_type=target.place)
    for module in (dist, dist.distributed_c10d):
        wrap(module, "init_process_group new_group", connect)
    for module in (dist, dist.device_mesh):
        wrap(module, "init_device_mesh", mesh)
    wrap(dist.device_mesh.DeviceMesh, "__init__", mesh)
    wrap(torch.nn.parallel.DistributedDataParallel, "__init__", replicate)


def install(target: Target) -> None:
    _redirect_factories(target)
    _redirect_moves(target)
    _redirect_legacy_types(target)
    _redirect_cuda_module(target)
    if dist.is_available():
        _redirect_process_groups(target)
