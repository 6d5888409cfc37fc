"""Reads, decodes and parses a source file as Python would. It is never run."""

import ast
import os
import stat
import sys
import warnings
from importlib.util import decode_source
from io import FileIO  # which a test's mock of `open` does not reach

MAX_BYTES = 4 << 20
MAX_NOTEBOOK_BYTES = 128 << 20  # most of a notebook is its outputs
TOO_DEEP = "it is nested too deeply"


class UnreadableError(Exception):
    """The message says why, and `line` says where."""

    def __init__(self, reason: str, line: int = 0) -> None:
        super().__init__(reason)
        self.line = line


def is_notebook(path: str) -> bool:
    return path.endswith(".ipynb")


def refuse_past(limit: int, size: int) -> None:
    if size > limit:
        raise UnreadableError(f"it is larger than the limit of {limit >> 20} MiB")


def read_bytes(path: str) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # a pipe would never end
            raise UnreadableError("it is not a regular file")
        refuse_past(MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_BYTES, status.st_size)
        with FileIO(path) as file:
            return file.read()
    except OSError as error:
        raise UnreadableError(str(error.strerror)) from None


def decode(data: bytes) -> str:
    """Return the text of a source file, with every line end as a newline."""
    try:
        return decode_source(data)
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise UnreadableError(f"it cannot be decoded: {error}. Save it as UTF-8") from None


def parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except SyntaxError as error:
        version = ".".join(map(str, sys.version_info[:2]))
        raise UnreadableError(f"{error.msg} (Python {version})", error.lineno or 0) from None
    except ValueError as error:
        raise UnreadableError(str(error)) from None
    except (RecursionError, MemoryError):
        raise UnreadableError(TOO_DEEP) from None
