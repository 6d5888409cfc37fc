"""Compares what the simulated GPU refuses with OpInfo's dtypes, and with torch's real kernels.

    python cuda_refusals.py dtypes|determinism [PATTERN_OF_OPERATORS]

It prints [verdict, kernel, dtype, detail] as JSON, once for each kernel and dtype:

- "refused": as the real kernel does. "reworded" if that has other words.
- "unconfirmed": refused here, and the real kernel went on to a launch.
- "missed": the real kernel refuses, and the simulation ran it.
- "cries wolf": refused here, though OpInfo lists the dtype for CUDA.

The last line has the number of pairs of an operator and a dtype for which samples ran.
"""

import itertools
import json
import random
import re
import sys
import warnings

import rare_gc  # noqa: F401

import dormant

dormant.simulate("h100")

# isort: off
import real_kernels  # noqa: E402
import torch  # noqa: E402
from opinfo_samples import cast, evaluate, inputs_of, op_db  # noqa: E402
from dormant.simulation.backends.cuda import Cuda  # noqa: E402
from dormant.simulation.operators.host import tensors_in  # noqa: E402

MODE, PATTERN = sys.argv[1], [*sys.argv, ""][2]
DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128),
)
SAMPLES = {"dtypes": 3, "determinism": 16}[MODE]
ATTEMPTS = 3  # a kernel may launch a copy before it gets to its check, depending on the arguments

calls, verdicts, attempts = [], {}, {}
check_operator = Cuda.check_operator


def note_refusal(name, arguments):
    try:
        check_operator(name, arguments)
    except Exception as error:
        error.is_a_limit = True
        raise


def note_call(operator, args, kwargs):
    try:
        result = real_kernels.launch(operator, args, kwargs)
    except Exception as error:
        if hasattr(error, "is_a_limit") or re.search(
            "deterministic impl|Low precision", str(error)
        ):
            calls.append((operator, args, kwargs, f"{type(error).__name__}: {error}"))
        raise
    calls.append((operator, args, kwargs, ""))
    return result


def samples_of(op, dtype, differentiable):
    """Some samples are made with the very operators that the dtype lacks, so convert those."""
    for source in (dtype, torch.complex64 if dtype.is_complex else torch.float32):
        try:
            made = op.sample_inputs("cpu", source, requires_grad=differentiable)
            made = [cast(inputs_of(s), source, dtype) for s in itertools.islice(made, 100)]
        except Exception:
            continue
        made = [s for s in made if all(t.numel() for t in tensors_in([s[0], s[1]]))]
        return random.Random(0).sample(made, min(SAMPLES, len(made)))
    return []


def report(verdict, key, detail):
    if verdicts.get(key) != verdict:
        verdicts[key] = verdict
        print(json.dumps([verdict, key[0], str(key[1]), detail[:200]]), flush=True)


def compare(operator, args, kwargs, ours, key):
    most = 1 if torch.Tag.pointwise in operator.op.tags else ATTEMPTS
    if key in verdicts or attempts.get(key, 0) >= most:
        return
    attempts[key] = attempts.get(key, 0) + 1
    if real := real_kernels.refusal(operator, args, kwargs):
        report(
            "missed" if not ours else "refused" if real.startswith(ours) else "reworded", key, real
        )
    elif ours:
        unconfirmed[key] = ours


def judge(op, dtype):
    is_listed = dtype in op.supported_dtypes("cuda")
    differentiable = op.supports_autograd and (dtype.is_floating_point or dtype.is_complex)
    has_backward = dtype in op.supported_backward_dtypes("cuda")
    samples = samples_of(op, dtype, differentiable and is_listed)
    for sample in samples:
        calls.clear()
        try:
            evaluate(op, sample, torch.device("cuda"))
        except Exception:
            if not any(call[3] for call in calls):
                continue  # the CPU refuses it too
        for operator, args, kwargs, ours in list(calls):
            dtypes = [tensor.dtype for tensor in tensors_in(list(args))]
            if MODE == "determinism":
                options = [a for a in (*args, *kwargs.values()) if type(a) in (str, bool)]
                if torch.Tag.pointwise not in operator.op.tags and dtypes:
                    compare(
                        operator, args, kwargs, ours, (operator.packet, dtypes[0], ours, *options)
                    )
            elif is_listed and (has_backward or "backward" not in operator.packet):
                if ours:
                    report("cries wolf", (operator.packet, dtype), f"{op.full_name}: {ours}")
            elif ours or dtype in dtypes:
                compare(operator, args, kwargs, ours, (operator.packet, dtypes[0], ours))
    return bool(samples)


unconfirmed = {}
warnings.simplefilter("ignore")
Cuda.check_operator = staticmethod(note_refusal)
real_kernels.watch(note_call)
torch.use_deterministic_algorithms(MODE == "determinism")
pairs = 0
for op in op_db:
    if re.search(PATTERN, op.full_name) and not op.name.startswith("jiterator"):
        listed = [d for d in (torch.float32, torch.int64) if d in op.supported_dtypes("cuda")]
        pairs += sum(judge(op, dtype) for dtype in (DTYPES if MODE == "dtypes" else listed))
for key, ours in unconfirmed.items():
    if key not in verdicts:
        report("unconfirmed", key, ours)
print(pairs)
