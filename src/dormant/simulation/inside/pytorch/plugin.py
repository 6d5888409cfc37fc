"""The stand-in for a vendor's package, such as torch_npu, which adds its devices to torch."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.utils import backend_registration

from ....hardware.vendor import Vendor
from ..driver import Driver
from ..notes import refusal
from . import kernels, plugin_autocast, plugin_tensors, rerouting
from .backend import Backend
from .operator import tensors_in
from .randomness import OffsetGenerator
from .runtime import Runtime, export

PRIVATE_FUNCTIONS = ["_lazy_init", "_lazy_call", "_is_in_bad_fork", "_exchange_device"]


def _missing(module: str, kind: str, name: str) -> Any:
    def operator(*args: object, **kwargs: object) -> None:
        raise refusal(f"the operator {module}.{name}")

    if name.startswith(f"{kind}_"):  # the vendor's own, which libraries import in advance
        return operator
    raise AttributeError(f"dormant's stand-in for {module} has no attribute {name!r}")


def _submodule(parent: ModuleType, name: str, **members: object) -> Any:
    module = ModuleType(f"{parent.__name__}.{name}")
    vars(module).update(members, __getattr__=functools.partial(_missing, module.__name__, name))
    setattr(parent, name, module)
    sys.modules[module.__name__] = module
    return module


def _stand_in_for_the_device_guard(runtime: Runtime) -> None:
    """torch's C++ counts one such device, and takes it for the current one."""
    run_backward = torch.autograd._engine_run_backward

    def on_the_device_of(tensors: object) -> Any:
        devices = (t.device for t in tensors_in(tensors) if t.device.type == runtime._kind)
        return runtime.device(next(devices, None))

    def _engine_run_backward(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False), on_the_device_of(outputs):
            return run_backward(outputs, *args, **kwargs)

    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(tensor: Any, *args: Any, **options: Any) -> Any:
            with on_the_device_of(tensor):
                return method(tensor, *args, **options)

        return wrapper

    torch.autograd._engine_run_backward = _engine_run_backward
    for name in ("new", "new_tensor"):
        setattr(torch.Tensor, name, guarded(getattr(torch.Tensor, name)))


def _add_collectives(vendor: Vendor) -> None:
    from .collectives import Communicator, Options

    def create(store: Any, rank: int, size: int, timeout: Any) -> Communicator:
        options = Options()
        options._timeout = timeout
        return Communicator(store, rank, size, options)

    torch.distributed.Backend.register_backend(vendor.backend, create, devices=[vendor.kind])
    setattr(torch.distributed, f"is_{vendor.backend}_available", lambda: True)


def fill(package: ModuleType, vendor: Vendor) -> None:
    """Run as the body of `package`."""
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        raise refusal(f"{vendor.name} devices with torch {torch.__version__}: it needs 2.10")
    kind, driver = vendor.kind, Driver(vendor)
    module = _submodule(package, kind)
    backend = Backend(
        kind=kind,
        key=plugin_tensors.KEY,
        use=lambda index: runtime._use(index, commits=True),
        generator=lambda index: module.default_generators[index],
    )

    def started() -> None:
        module._initialized = True  # checkpointing saves the generators only if it finds this
        kernels.install(backend, like="CPU")
        plugin_autocast.install(kind)
        rerouting.reroute_moves(runtime, stay_on_the_cpu=False)
        _stand_in_for_the_device_guard(runtime)
        # There are no nested tensors here, and this makes nn.TransformerEncoder do without.
        torch._nested_tensor_from_mask_left_aligned = lambda tensor, mask: False
        if torch.distributed.is_available():
            from . import collectives

            collectives.install(backend)

    runtime: Runtime = Runtime(driver, module, started, OffsetGenerator)
    export(runtime, module, [*(n for n in dir(runtime) if n[0] != "_"), *PRIVATE_FUNCTIONS])
    _submodule(
        module, "random", **{n: f for n, f in vars(module).items() if "seed" in n or "rng" in n}
    )
    _submodule(
        module,
        "amp",
        autocast=functools.partial(torch.autocast, kind),
        GradScaler=functools.partial(torch.amp.GradScaler, kind),
    )
    # These tune the vendor's compiler, and change no result.
    module.set_compile_mode, module.config = lambda **options: None, SimpleNamespace()
    module._utils = SimpleNamespace(
        _get_device_index=lambda device, *_, **__: runtime._index(device)
    )
    vars(package).update(
        __version__=torch.__version__.partition("+")[0],
        __getattr__=functools.partial(_missing, package.__name__, kind),
    )
    backend_registration._setup_privateuseone_for_python_backend(kind, module)
    plugin_tensors.install(runtime)  # now, since C++ makes tensors with no call to _lazy_init
    rerouting.reroute_accelerator(runtime)
    rerouting.reroute_storages(kind)
    if torch.distributed.is_available():
        _add_collectives(vendor)
