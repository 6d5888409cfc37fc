"""A device that a vendor's package adds to torch, with that package and its module in torch."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from ... import torch_compat
from ...hardware.vendor import Vendor
from ...torch_compat import bindings
from .. import collectives
from ..gaps import refusal
from ..operators import registry
from ..operators.fallback import tensors_in
from ..operators.randomness import OffsetGenerator
from . import autocast, rerouting, tensors
from .runtime import MODULE_FUNCTIONS, Runtime

RANDOM_FUNCTIONS = (
    *("manual_seed", "manual_seed_all", "initial_seed"),
    *("get_rng_state", "get_rng_state_all", "set_rng_state", "set_rng_state_all"),
)
OTHER_FUNCTIONS = (
    *("init", "is_initialized", "is_available", "device_count", "current_device", "set_device"),
    *("device", "get_device_properties", "get_device_name", "is_bf16_supported", "synchronize"),
    *("get_amp_supported_dtype", "memory_stats", "reset_peak_memory_stats", "empty_cache"),
    "reset_max_memory_allocated",
)


def _missing_attribute(module: str, kind: str, name: str) -> Any:
    def operator(*args: object, **kwargs: object) -> None:
        raise refusal(f"the operator {module}.{name}")

    if name.startswith(f"{kind}_"):  # the vendor's own, which libraries import in advance
        return operator
    raise AttributeError(f"dormant's stand-in for {module} has no attribute {name!r}")


def _submodule(parent: ModuleType, name: str, **members: object) -> Any:
    module = ModuleType(f"{parent.__name__}.{name}")
    fallback = functools.partial(_missing_attribute, module.__name__, name)
    vars(module).update(members, __getattr__=fallback)
    setattr(parent, name, module)
    sys.modules[module.__name__] = module
    return module


class PrivateUse1(Runtime):
    """It is created while the vendor's package is being imported, and fills that package."""

    dispatch_key = tensors.KEY
    generator_class = OffsetGenerator

    def __init__(self, vendor: Vendor) -> None:
        self.package = sys.modules[str(vendor.torch_package)]
        super().__init__(vendor, _submodule(self.package, vendor.kind))
        self.is_in_bad_fork = self.driver.is_bad_fork
        self._queued: list[Callable[[], object]] = []  # such as seeding, until the start

    def install(self) -> None:
        kind, module = self.kind, self.module
        self.export(MODULE_FUNCTIONS + RANDOM_FUNCTIONS + OTHER_FUNCTIONS)
        self.export(bindings.DEVICE_MODULE_HOOKS)
        _submodule(module, "random", **{name: vars(module)[name] for name in RANDOM_FUNCTIONS})
        amp = _submodule(module, "amp", autocast=functools.partial(torch.autocast, kind))
        amp.GradScaler = functools.partial(torch.amp.GradScaler, kind)
        vars(self.package).update(
            __version__=torch.__version__.partition("+")[0],
            __getattr__=functools.partial(_missing_attribute, self.package.__name__, kind),
        )
        bindings.add_device_module(kind, module, self.index)
        tensors.install(self)  # now, since C++ makes tensors without initialising the device
        rerouting.reroute_accelerator(self)
        rerouting.reroute_storages(kind)
        collectives.add_process_group(self.vendor.backend, kind)

    def add_kernels(self) -> None:
        bindings.mark_initialized(self.module)
        registry.install(self, like="CPU")
        autocast.install(self.kind)
        rerouting.reroute_moves(self, stay_on_the_cpu=False)
        self._replace_device_guard()
        # There are no nested tensors here, and this makes nn.TransformerEncoder do without.
        torch_compat.is_mask_left_aligned.replace(lambda tensor, mask: False)
        collectives.install(self)

    def _replace_device_guard(self) -> None:
        """Switch devices in Python where C++ would, since C++ knows of only one such device."""

        def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
            def wrapper(first: Any, *args: Any, **options: Any) -> Any:
                devices = (t.device for t in tensors_in(first) if t.device.type == self.kind)
                with self.device(next(devices, None)):
                    return function(first, *args, **options)

            return wrapper

        run_backward = guarded(torch_compat.run_backward.get())

        def run_backward_in_this_thread(*args: Any, **options: Any) -> Any:
            with torch.autograd.set_multithreading_enabled(False):
                return run_backward(*args, **options)

        torch_compat.run_backward.replace(run_backward_in_this_thread)
        torch.Tensor.new = guarded(torch.Tensor.new)
        torch.Tensor.new_tensor = guarded(torch.Tensor.new_tensor)

    # The rest are functions of the module, with the meaning that they have in torch.cuda.

    def lazy_init(self) -> None:
        if self.is_in_bad_fork():
            kind = self.kind.upper()
            raise RuntimeError(
                f"Cannot re-initialize {kind} in forked subprocess. To use {kind} with "
                "multiprocessing, you must use the 'spawn' start method"
            )
        if not self.is_initialized():
            self.start()
            while self._queued:
                self._queued.pop(0)()

    def lazy_call(self, function: Callable[[], object]) -> None:
        if self.is_initialized():
            function()
        else:
            self._queued.append(function)

    def init(self) -> None:
        self.index()

    def device_count(self) -> int:
        return len(self.vendor.visible().devices)

    def is_available(self) -> bool:
        return bool(self.module.device_count() > 0)

    @contextlib.contextmanager
    def device(self, device: Any) -> Iterator[None]:
        previous = self.exchange_device(-1 if device is None else self.index(device))
        try:
            yield
        finally:
            self.exchange_device(previous)

    def get_device_properties(self, device: Any = None) -> Any:
        found = self.find(self.index(device))
        uuid = f"{self.kind}-{found.physical_index}"
        return SimpleNamespace(name=found.name, total_memory=found.total_memory, uuid=uuid)

    def get_device_name(self, device: Any = None) -> str:
        return str(self.get_device_properties(device).name)

    def is_bf16_supported(self) -> bool:
        return True

    def get_amp_supported_dtype(self) -> list[Any]:
        return [torch.float16, torch.bfloat16, torch.float32]

    def manual_seed(self, seed: int) -> None:
        self.lazy_call(lambda: self.default_generator(self.index()).manual_seed(int(seed)))

    def manual_seed_all(self, seed: int) -> None:
        self.lazy_call(lambda: [g.manual_seed(int(seed)) for g in self.module.default_generators])

    def initial_seed(self) -> int:
        return int(self.default_generator(self.index()).initial_seed())

    def get_rng_state(self, device: Any = None) -> Any:
        return self.default_generator(self.index(device)).get_state()

    def set_rng_state(self, new_state: Any, device: Any = None) -> None:
        state = new_state.clone()
        self.lazy_call(lambda: self.default_generator(self.index(device)).set_state(state))

    def get_rng_state_all(self) -> list[Any]:
        return [self.get_rng_state(index) for index in range(self.device_count())]

    def set_rng_state_all(self, new_states: list[Any]) -> None:
        for index, state in enumerate(new_states):
            self.set_rng_state(state, index)
