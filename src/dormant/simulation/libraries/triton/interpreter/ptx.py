"""Runs inline PTX that computes on scalars, with no jumps and no memory."""

import re
from typing import Any

import numpy as np

from . import dtypes
from .arithmetic import COMPARISONS, Compute, Prepare, fused_multiply_add
from .dtypes import Array, unsigned
from .ttir import Operation

STATEMENT = re.compile(r"(?:@(!?)(\S+)\s+)?([\w.]+)\s*(.*)", re.DOTALL)
KIND = re.compile(r"[bsu](16|32|64)|f(16|32|64)|pred")
# They declare registers or order work, and the interpreter needs neither.
IGNORED = ("", "bar", "barrier", "fence", "membar", "griddepcontrol", "nanosleep")
# These choose a precision that the CPU's result is within. Any other changes the meaning.
HARMLESS = {"approx", "full", "ftz", "rn", "lo"}
INSTRUCTIONS: dict[str, Compute] = {
    "mov": lambda x: x,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "mad": lambda a, b, c: a * b + c,
    "fma": fused_multiply_add,
    "abs": np.abs,
    "neg": np.negative,
    "min": np.fmin,
    "max": np.fmax,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "ex2": np.exp2,
    "lg2": np.log2,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "selp": lambda a, b, condition: np.where(condition.view(f"u{a.itemsize}"), a, b),
}

Registers = dict[str, Array]  # their bits, each in a uint64


def _dtype(kind: str) -> Any:
    if kind == "pred":
        return np.dtype(bool)
    return np.dtype(f"{kind[0].replace('s', 'i').replace('b', 'u')}{int(kind[1:]) // 8}")


def _read(registers: Registers, operand: str, dtype: Any) -> Array:
    if operand in registers:
        bits = registers[operand]
    elif re.fullmatch(r"0[fFdD][0-9a-fA-F]+", operand):
        bits = np.array([int(operand[2:], 16)], np.uint64)
    elif not re.match(r"[-+.\d]", operand):
        raise NotImplementedError(f"PTX operand {operand}")
    elif dtype.kind == "f":
        return np.array([float(operand)], dtype)
    else:
        bits = np.array([int(operand.rstrip("uU"), 0) % 2**64], np.uint64)
    return bits.astype(f"u{dtype.itemsize}").view(dtype)


def _compute(registers: Registers, instruction: str, operands: list[str]) -> Array:
    name, *modifiers = (part for part in instruction.split(".") if part not in HARMLESS)
    if instruction == "cvt.rna.tf32.f32":
        return (registers[operands[0]] + np.uint64(0x1000)) & np.uint64(0xFFFFE000)
    function = INSTRUCTIONS.get(name)
    if name == "setp":
        function = COMPARISONS.get(modifiers.pop(0))
    elif name == "div" and modifiers[0].startswith("f"):
        function = np.divide
    if not function or len(modifiers) != 1 or not KIND.fullmatch(modifiers[0]):
        raise NotImplementedError(f"PTX instruction {instruction}")
    dtype = _dtype(modifiers[0])
    result = function(*(_read(registers, operand, dtype) for operand in operands))
    return unsigned(result.astype(bool if name == "setp" else dtype)).astype(np.uint64)


def _execute(source: str, registers: Registers) -> None:
    for statement in re.sub(r"//.*", "", source).split(";"):
        if not (found := STATEMENT.fullmatch(statement.lstrip("{} \t\n").strip())):
            continue
        negation, guard, instruction, written = found.groups()
        if instruction.partition(".")[0] in IGNORED:
            continue
        target, *operands = (operand.strip() for operand in written.split(","))
        if "{" in written:
            raise NotImplementedError(f"PTX instruction {instruction} for vectors")
        result = _compute(registers, instruction, operands)
        if guard:
            is_done = (registers[guard] != 0) != bool(negation)
            result = np.where(is_done, result, registers.get(target, np.uint64(0)))
        registers[target] = result


def _inline(operation: Operation) -> Compute:
    # Each run of the source takes `pack` elements. Narrow ones share a register of 32 bits.
    pack, count = int(operation.attribute("packed_element")), len(operation.results)
    inputs, outputs = operation.types[:-count], operation.types[-count:]
    constraints = operation.strings[1].split(",")

    def widths(kind: Any) -> tuple[str, str, int]:
        element = "i64" if kind.is_pointer else kind.element
        size = dtypes.size_of(element)
        width = min(max(size, 4), size * pack)
        return element, f"u{width}", size * pack // width

    def inline(*operands: Array) -> Any:
        shape = (max(map(len, operands), default=1), *outputs[0].shape)
        registers: Registers = {}
        number = sum(widths(kind)[2] for kind in outputs)
        for operand, kind in zip(operands, inputs, strict=True):
            element, dtype, columns = widths(kind)
            stored = np.ascontiguousarray(np.broadcast_to(dtypes.encoded(operand, element), shape))
            for column in stored.reshape(-1).view(dtype).reshape(-1, columns).T:
                tied = constraints[number]  # a number names the output whose register it shares
                registers[f"${number}"] = column.astype(np.uint64)
                if tied.isdigit():
                    registers[f"${tied}"] = registers[f"${number}"]
                number += 1
        _execute(operation.strings[0], registers)
        results, number = [], 0
        for kind in outputs:
            element, dtype, columns = widths(kind)
            stored = np.empty((int(np.prod(shape)) // pack, columns), dtype)
            for column in stored.T:
                column[:], number = registers.get(f"${number}", 0), number + 1
            results.append(dtypes.decoded(stored, element).reshape(shape))
        return results

    return inline


OPERATIONS: dict[str, Prepare] = {"tt.elementwise_inline_asm": _inline}
