"""What Triton's kernels compute, against what torch does."""

import torch
import triton
import triton.language as tl
from checks import raises, run_all, same
from triton.language.extra import libdevice

DTYPES = torch.float32, torch.float16, torch.bfloat16


@triton.jit
def centred(row, count):
    return row - tl.sum(row, axis=0) / count


@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 1})], key=[])
@triton.jit
def centre_rows(source, target, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets, mask = tl.program_id(0) * width + columns, columns < width
    row = tl.load(source + offsets, mask=mask, other=0).to(tl.float32)
    tl.store(target + offsets, centred(row, width), mask=mask)


@triton.jit
def arithmetic(left, right, target, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)
    a, b = tl.load(left + offsets), tl.load(right + offsets)
    tl.store(target + offsets, tl.where(a < b, a * b, -a + b))


@triton.jit
def multiply(left, right, target, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    tl.store(target + offsets, tl.dot(tl.load(left + offsets), tl.load(right + offsets)))


@triton.jit
def special(left, right, target, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)
    a, b = tl.load(left + offsets), tl.load(right + offsets)
    tl.store(target + offsets, libdevice.pow(libdevice.rsqrt(tl.abs(a)), 2) + libdevice.tanh(b))


@triton.jit
def in_assembly(target):
    value = tl.inline_asm_elementwise("mov.u32 $0, 1;", "=r", [], tl.int32, True, 1)
    tl.store(target, value)


def samples(dtype, *shape):
    torch.manual_seed(0)
    return [torch.randn(*shape, device="cuda").to(dtype) for _ in range(3)]


def check_helpers_reductions_and_the_first_configuration():
    for dtype in DTYPES:
        source, target, _ = samples(dtype, 3, 10)
        centre_rows[(3,)](source, target, 10)
        same(target, (source.float() - source.float().mean(1, keepdim=True)).to(dtype).cpu())


def check_arithmetic_rounds_as_torch_does():
    for dtype in DTYPES:
        a, b, target = samples(dtype, 64)
        arithmetic[(1,)](a, b, target, 64)
        assert torch.equal(target, torch.where(a < b, a * b, -a + b)), dtype


def check_products_of_matrices():
    for dtype in DTYPES:
        a, b, target = samples(dtype, 16, 16)
        multiply[(1,)](a, b, target, 16)
        same(target, (a.float() @ b.float()).to(dtype).cpu())


def check_libdevice():
    a, b, target = samples(torch.float32, 8)
    special[(1,)](a, b, target, 8)
    same(target, 1 / a.abs() + b.tanh())


def check_a_cpu_tensor_is_refused():
    with raises("cpu tensor", ValueError):
        arithmetic[(1,)](*[torch.ones(4)] * 3, 4)


def check_what_the_interpreter_cannot_run_is_named():
    with raises("cannot run the Triton kernel in_assembly"):
        in_assembly[(1,)](torch.zeros(1, dtype=torch.int32, device="cuda"))


def check_a_kernels_helper_cannot_be_called_from_outside():
    with raises("outside of the scope of a kernel"):
        centred(1, 1)


run_all(globals(), "checks.json")
