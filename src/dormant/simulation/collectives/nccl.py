"""Implements the libnccl functions that need other ranks, for native/simulation/nccl.c."""

import ctypes
import functools
import itertools
import threading
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

import torch

from .. import cudart, dry_run, graphs
from ..callbacks import deferred
from ..dry_run import values
from ..dry_run.copies import Payload
from ..launches import current_stream
from ..ordering import backlog, clocks, histories, races
from ..protocol import Backend
from . import bootstrap, calls, monitor, nccl_exchanges, transfer, watch
from .calls import Call
from .communicator import Communicator, Member
from .exchange import Exchange
from .fifo import NVLINK_CHANNELS, PCIE_CHANNELS, Fifo
from .nccl_exchanges import INVALID_ARGUMENT, INVALID_USAGE, NcclError

CUDA_ERROR, INTERNAL_ERROR = 1, 3
ID_BYTES = 128
NO_COLOR = -1
FIRST_TO_REDUCE_FLOAT8 = 9
CAPABILITY_MAJOR = 75  # the device's attribute
CHANNEL_BYTES = 12 << 20  # of one connection's buffers. docs/memory.md has the source
MADE_OF_SENDS = ("send", "recv", "gather", "scatter", "all_to_all")
ON_THE_HOST = 1  # where the factor of PREMUL_SUM lies


class State(ctypes.Structure):
    """Mirrors the C struct of a communicator. Its address is the program's handle."""

    _fields_ = tuple((name, c_int) for name in ("rank", "size", "device", "is_aborted"))


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libnccl.so.2")
    library.nccl_new_communicator.restype = c_void_p
    return library


class NcclCommunicator(Communicator):
    def __init__(self, handle: int, name: str, rank: int, members: list[Member]) -> None:
        self.handle, self.state = handle, State.from_address(handle)
        self.state.rank, self.state.size = rank, len(members)
        self.factors: dict[int, Any] = {}  # by the number of each PREMUL_SUM
        super().__init__(
            name, rank, members, calls.current.call.group if calls.current.call else ""
        )
        self._connections: set[int | None] = set()  # peers, and None for the ring
        has_nvlink = cudart.machine().machine_nvlinks(self.state.device) > 0
        channels = NVLINK_CHANNELS if has_nvlink else PCIE_CHANNELS
        self._buffer_size = c_size_t(channels * CHANNEL_BYTES)
        self._directions = {("send", rank), ("recv", rank)}  # those that need no more connecting
        is_all_nvlink = has_nvlink and len({member.node for member in members}) == 1
        self.fifos = {r: Fifo(self.size, is_all_nvlink) for r in range(self.size) if r != rank}
        _communicators[handle] = self

    def connect(self, exchange: Exchange) -> None:
        """Make the connections that an exchange is the first to use."""
        self._allocate_buffers(exchange.peer)
        if exchange.name not in MADE_OF_SENDS:
            return
        used = {("send", r) for r in exchange.inputs} | {("recv", r) for r in exchange.outputs}
        if exchange.peer is not None and not used <= self._directions:
            _thread.waits.append(
                bootstrap.connect(self, exchange.peer, exchange.name, exchange.name)
            )
        self._directions |= used

    def _allocate_buffers(self, peer: int | None) -> None:
        """Charge the GPU for a connection's buffers, which NCCL allocates at first use."""
        if peer not in self._connections and peer != self.rank and self.size > 1:
            if cudart.machine().memory_take(self.state.device, self._buffer_size):
                raise NcclError(CUDA_ERROR, "CUDA error: out of memory, for NCCL's buffers")
            self._connections.add(peer)

    def is_aborted(self) -> bool:
        return bool(self.state.is_aborted)

    def leave(self, action: str) -> None:
        _communicators.pop(self.handle, None)
        while self._connections:
            self._connections.pop()
            cudart.machine().memory_give_back(self.state.device, self._buffer_size)
        super().leave(action)


class Batch:
    """Collects one communicator's exchanges between ncclGroupStart and ncclGroupEnd."""

    def __init__(self) -> None:
        self.exchanges: list[tuple[Exchange, Call | None]] = []
        self.streams: dict[int, None] = {}


class _Thread(threading.local):
    def __init__(self) -> None:
        self.batches: dict[NcclCommunicator, Batch] = {}
        self.waits: list[Callable[[], None]] = []  # for new communicators and connections


_communicators: dict[int, NcclCommunicator] = {}  # by handle
_thread = _Thread()
_reductions = itertools.count(len(nccl_exchanges.REDUCTIONS))


def _find(handle: int) -> NcclCommunicator:
    if not (found := _communicators.get(handle)) or found.is_aborted():
        raise NcclError(INVALID_ARGUMENT, "The communicator has been destroyed or aborted")
    return found


def _cuda(name: str, *arguments: int) -> Any:
    status, *results = cudart.call(name, *arguments)
    if status:
        raise NcclError(CUDA_ERROR, cudart.error_text("cudaGetErrorString", status).decode())
    return results[0] if results else None


def _new_handle(address: int, device: int) -> int:
    handle: int = _library().nccl_new_communicator()
    State.from_address(handle).device = device
    c_void_p.from_address(address).value = handle
    return handle


# Communicators


def _get_unique_id(address: int) -> None:
    ctypes.memmove(address, bootstrap.unique_id().ljust(ID_BYTES, b"\0"), ID_BYTES)


def _join(address: int, identity: bytes, rank: int, size: int) -> None:
    if not 0 <= rank < size or not identity.startswith(b"["):
        raise NcclError(INVALID_ARGUMENT, f"Rank {rank} of {size}, or the unique id, is invalid")
    monitor.start()
    watch.install()
    _cuda("cudaFree", 0)  # makes a context, unknown to torch
    device = _cuda("cudaGetDevice")
    place = bootstrap.place_of("cuda", bytes(cudart.properties(device)[1].uuid).hex())
    wait, handle = bootstrap.join(identity, rank, size, place), _new_handle(address, device)

    def finish() -> None:
        try:
            name, members = wait()
        except ValueError as error:
            raise NcclError(INVALID_USAGE, str(error)) from None
        NcclCommunicator(handle, name, rank, members)

    _thread.waits.append(finish)


def _init_rank(address: int, size: int, identity: int, rank: int) -> None:
    _join(address, ctypes.string_at(identity, ID_BYTES).rstrip(b"\0"), rank, size)


def _init_all(addresses: int, count: int, listed: int) -> None:
    identity, before = bootstrap.unique_id(), _cuda("cudaGetDevice")
    devices = (c_int * count).from_address(listed) if listed else range(count)
    try:
        for rank, device in enumerate(devices):
            _cuda("cudaSetDevice", device)
            _join(addresses + rank * ctypes.sizeof(c_void_p), identity, rank, count)
    finally:
        _cuda("cudaSetDevice", before)


def _split_among(
    parent: NcclCommunicator, color: int, key: int, address: int, among: list[int]
) -> None:
    wait = bootstrap.split(parent, color, key, among)
    c_void_p.from_address(address).value = None
    handle = 0 if color == NO_COLOR else _new_handle(address, parent.state.device)

    def finish() -> None:
        name, ranks = wait()
        if handle:
            members = [parent.members[rank] for rank in ranks]
            NcclCommunicator(handle, name, ranks.index(parent.rank), members)

    _thread.waits.append(finish)


def _split(handle: int, color: int, key: int, address: int) -> None:
    parent = _find(handle)
    _split_among(parent, color, key, address, list(range(parent.size)))


def _shrink(handle: int, listed: int, count: int, address: int) -> None:
    parent, excluded = _find(handle), set((c_int * count).from_address(listed))
    if parent.rank in excluded:
        raise NcclError(INVALID_ARGUMENT, "A rank that is excluded must not call ncclCommShrink")
    _split_among(parent, 0, 0, address, [r for r in range(parent.size) if r not in excluded])


def _finalize(handle: int) -> None:
    if (found := _communicators.get(handle)) and backlog.ahead_of(found.clock):
        backlog.wait(found.clock)


def _destroy(handle: int) -> None:
    try:
        _finalize(handle)
    finally:
        if found := _communicators.get(handle):
            found.leave("destroy_process_group()")


def _create_reduction(address: int, factor: int, kind: int, residence: int, handle: int) -> None:
    number, value = next(_reductions), nccl_exchanges.view(factor, 1, nccl_exchanges.dtype_of(kind))
    if residence == ON_THE_HOST:
        value = torch.frombuffer(
            bytearray(ctypes.string_at(factor, value.nbytes)), dtype=value.dtype
        )
    _find(handle).factors[number] = value
    c_int.from_address(address).value = number


def _destroy_reduction(number: int, handle: int) -> None:
    if found := _communicators.get(handle):
        found.factors.pop(number, None)


# Collectives


def _payload(exchange: Exchange, call: Call | None) -> Payload:
    def storages(buffers: dict[int, Any]) -> set[Any]:
        among = call.memory if call else None
        found = (histories.history_at(tensor.data_ptr(), among) for tensor in buffers.values())
        return {history.storage() for history in found if history}

    is_large = any(map(values.is_large, exchange.tensors()))
    return Payload(storages(exchange.inputs), storages(exchange.outputs), is_large)


def _add(function: str, handle: int, stream: int, *arguments: int) -> None:
    own, call = _find(handle), calls.current.call
    exchange = nccl_exchanges.exchange(function, own.rank, own.size, own.factors, *arguments)
    tensors = exchange.tensors()
    reduces_float8 = exchange.reduction and "float8" in str(tensors[0].dtype)
    if reduces_float8 and not torch.version.hip:
        major = _cuda("cudaDeviceGetAttribute", CAPABILITY_MAJOR, own.state.device)
        if major < FIRST_TO_REDUCE_FLOAT8:
            raise NcclError(INVALID_ARGUMENT, "FP8 reduction needs a GPU of sm90 or later")
    if exchange.peer is None and not any(tensor.numel() for tensor in tensors):
        return  # NCCL drops an empty collective
    own.connect(exchange)
    if dry_run.IS_ON:
        exchange.payload = _payload(exchange, call)
    batch = _thread.batches.setdefault(own, Batch())
    batch.exchanges.append((exchange, call if call and call.name else None))
    batch.streams[stream] = None
    if call:
        own.group = call.group


def _note_uses(step: races.Step, rank: int, exchange: Exchange, call: Call | None) -> None:
    memory = call.memory if call else None
    for tensor, writes in exchange.uses(rank):
        races.use_bytes(step, tensor.data_ptr(), tensor.nbytes, writes, memory)


def _launch(backend: Backend, own: NcclCommunicator, batch: Batch, handles: list[int]) -> None:
    backend.catch_up()
    # The default stream is that of the current device, which may not be the communicator's.
    keys = [
        cudart.machine().stream_key(c_void_p(h)) if h else -1 - own.state.device for h in handles
    ]
    streams = [clocks.stream(key) for key in dict.fromkeys(keys)]
    for stream in streams:
        stream.device = own.state.device
    exchanges = [exchange for exchange, _ in batch.exchanges]
    launched = transfer.launch(own, exchanges, streams, batch.exchanges[0][1])
    if (call := calls.current.call) and call.result.is_in_python:
        call.result.current_stream = functools.partial(current_stream, backend, own.state.device)
    else:
        streams[0].hidden_work = launched.clock
    for exchange, call in batch.exchanges:
        _note_uses(launched.step, own.rank, exchange, call)


def _replay(backend: Backend, own: NcclCommunicator, batch: Batch) -> None:
    _launch(backend, own, batch, [torch.cuda.current_stream(own.state.device).cuda_stream])


def _end_group(backend: Backend, launches: bool) -> None:
    batches, waits = _thread.batches, _thread.waits
    _thread.batches, _thread.waits = {}, []
    for wait in waits:
        wait()
    for own, batch in batches.items() if launches else ():
        handles = list(batch.streams)
        if graphs.are_any_captured() and (capture := graphs.capture_of(handles[0])):
            capture.add(functools.partial(_replay, backend, own, batch), (), {})
        else:
            _launch(backend, own, batch, handles)


FUNCTIONS: dict[str, Callable[..., None]] = {
    "ncclGetUniqueId": _get_unique_id,
    "ncclCommInitRank": _init_rank,
    "ncclCommInitAll": _init_all,
    "ncclCommSplit": _split,
    "ncclCommShrink": _shrink,
    "ncclCommFinalize": _finalize,
    "ncclCommDestroy": _destroy,
    "ncclRedOpCreatePreMulSum": _create_reduction,
    "ncclRedOpDestroy": _destroy_reduction,
    **{name: functools.partial(_add, name) for name in nccl_exchanges.NAMES},
}


def handle(backend: Backend, function: str, arguments: list[int], is_grouped: bool) -> int:
    """Run a function, and return its ncclResult_t."""
    try:
        if function == "ncclGroupEnd":
            _end_group(backend, bool(arguments[0]))
        else:
            FUNCTIONS[function](*arguments)
            if not is_grouped:
                _end_group(backend, launches=True)
    except BaseException as error:
        _library().nccl_set_error(str(error).encode())
        if isinstance(error, NcclError):
            return error.result
        deferred.error = error
        return INTERNAL_ERROR
    return 0
