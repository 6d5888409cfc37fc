"""Huawei's Ascend: `npu` tensors, `torch.npu`, `hccl`, and a stand-in for `torch_npu`."""

from types import SimpleNamespace

from ...hardware.ascend import Ascend
from ..protocol import Backend
from ..python_device.privateuse1 import PrivateUse1


def create() -> Backend:
    backend = PrivateUse1(Ascend())
    # These tune Huawei's compiler, and change no result.
    backend.module.set_compile_mode = lambda **options: None
    backend.module.config = SimpleNamespace()
    return backend
