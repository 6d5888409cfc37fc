"""Compares the simulated device with the CPU on the samples in torch's own OpInfo database.

    python opinfo_sweep.py MACHINE SAMPLES_PER_OPERATOR [EVERY_NTH_OPERATOR]

It prints each operator's verdict as JSON. An operator agrees if all its samples do, forward and
backward, in each dtype tried.
"""

import json
import random
import sys
import warnings

import rare_gc  # noqa: F401

import dormant

MACHINE, SAMPLES, STEP = sys.argv[1], int(sys.argv[2]), int([*sys.argv, 1][3])
dormant.simulate(MACHINE)

import torch  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils._pytree import tree_leaves, tree_map  # noqa: E402

DEVICE = torch.device(dormant.accelerator_type(), dormant.device_count() - 1)
DTYPES = (torch.float32, torch.int64, torch.bfloat16, torch.complex64)
# Left to chance or undefined, so only the shape and the dtype can be compared.
UNDEFINED = ("empty", "new_empty", "resize_")


def moved(value, device):
    """The same view of a copy of the whole storage, since some operators look outside the view."""
    if isinstance(value, (str, torch.device)) and str(value).startswith(("cpu", "cuda")):
        return device
    if not isinstance(value, torch.Tensor):
        return value
    tensor = value.detach()
    if tensor.layout is torch.strided and not tensor.is_conj() and not tensor.is_neg():
        whole = tensor.new_empty(0).set_(tensor.untyped_storage()).to(device, copy=True)
        tensor = whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    else:
        tensor = tensor.to(device, copy=True)
    return tensor.detach().requires_grad_(value.requires_grad)


def cast(values, old, new):
    def convert(value):
        if not isinstance(value, torch.Tensor) or value.dtype is not old:
            return value
        return value.detach().to(new).requires_grad_(value.requires_grad)

    return tree_map(convert, values)


def evaluate(op, sample, device, in_single_precision=False):
    """The results and the gradients, and whether it drew random numbers."""
    inputs = tree_map(
        lambda value: moved(value, device), (sample.input, list(sample.args), sample.kwargs)
    )
    if in_single_precision:
        inputs = cast(inputs, torch.bfloat16, torch.float32)
    if op.name == "tensor_split":  # takes its indices on the CPU everywhere
        inputs[1][:] = sample.args
    torch.manual_seed(42)  # as the database's own wrappers do
    before = torch.get_rng_state()
    with Draws() as draws:
        results = tree_leaves(op(inputs[0], *inputs[1], **inputs[2]))
    leaves = [t for t in tree_leaves(inputs) if isinstance(t, torch.Tensor) and t.requires_grad]
    tracked = [t for t in results if isinstance(t, torch.Tensor) and t.requires_grad]
    gradients = ()
    if leaves and tracked:
        total = sum((t.to_dense().abs() * 2).sum() for t in tracked)
        gradients = torch.autograd.grad(total, leaves, allow_unused=True)
    return results, gradients, draws.seen or not torch.equal(before, torch.get_rng_state())


class Draws:
    """The database's wrappers put the generator back, so look before they do."""

    def __enter__(self):
        self.seen, self.restore = False, torch.set_rng_state

        def set_rng_state(state):
            self.seen |= not torch.equal(torch.get_rng_state(), torch.manual_seed(42).get_state())
            self.restore(state)

        torch.set_rng_state = set_rng_state
        return self

    def __exit__(self, *exception):
        torch.set_rng_state = self.restore


def to_cpu(values):
    return [value.cpu() if isinstance(value, torch.Tensor) else value for value in values]


def are_numbers(gradients):
    """Where a derivative is undefined, NaN or not depends on the precision of the steps."""
    return not any(g.to_dense().isnan().any() for g in gradients if g is not None)


def compare(expected, actual, by_value):
    assert len(expected) == len(actual), "another number of results"
    for wanted, got in zip(expected, actual, strict=True):
        if not isinstance(wanted, torch.Tensor):
            assert not by_value or wanted == got or wanted != wanted, (wanted, got)
        elif by_value:
            loose = {"rtol": 5e-2, "atol": 5e-2} if wanted.dtype is torch.bfloat16 else {}
            close = {"rtol": 1e-4, "atol": 1e-4} if wanted.dtype is not torch.int64 else {}
            torch.testing.assert_close(got, wanted, equal_nan=True, **(loose or close))
        else:
            assert (wanted.shape, wanted.dtype) == (got.shape, got.dtype)


def difference(expected, actual, by_value):
    try:
        compare(expected[0], actual[0], by_value)
        compare(expected[1], actual[1], by_value and are_numbers(expected[1]))
    except AssertionError as error:
        return str(error) or "they differ"
    return None


def judge(op):
    if DEVICE.type == "npu" and op.name in ("double", "to"):
        return None  # an NPU's cast to float64 gives float32
    verdict = None
    for dtype in (dtype for dtype in DTYPES if op.supports_dtype(dtype, "cpu")):
        torch.manual_seed(0)
        differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        samples = list(op.sample_inputs("cpu", dtype, requires_grad=differentiable))
        for sample in random.Random(0).sample(samples, min(SAMPLES, len(samples))):
            try:
                expected, expected_gradients, is_random = evaluate(op, sample, torch.device("cpu"))
            except Exception:
                continue  # there is nothing to compare with
            try:
                actual, gradients = (to_cpu(part) for part in evaluate(op, sample, DEVICE)[:2])
            except Exception as error:
                verdict = "raises", f"{dtype}: {str(error)[:200]}"
                continue
            by_value = not is_random and not op.name.startswith(UNDEFINED)
            error = difference((expected, expected_gradients), (actual, gradients), by_value)
            if error and dtype is torch.bfloat16:  # some CPUs round at each step of a sum
                exact = evaluate(op, sample, torch.device("cpu"), in_single_precision=True)[:2]
                error = difference(cast(exact, torch.float32, dtype), (actual, gradients), by_value)
            if error:
                return "wrong", f"{dtype}: {error[:300]}"
            verdict = verdict or ("agrees", "")
    return verdict


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for op in op_db[::STEP]:
        if verdict := judge(op):
            print(json.dumps([op.full_name, *verdict]), flush=True)
