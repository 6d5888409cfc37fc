"""One collective from its start to its end: it sends at once, and reads the answers when needed."""

import math
import threading
from typing import Any

import torch
import torch.distributed as dist

from ... import torch_compat
from .. import launches
from ..callers import current_line, stack_of
from ..operators import host
from ..ordering import clocks, races
from ..ordering.regions import Region
from . import waiting
from .job import Group, network
from .network import SMALL, Header, Message
from .operations import Exchange, reduce_into

unfinished: list["Transfer"] = []  # in the order of their start


def _describe(exchange: Exchange, ranks: list[int]) -> str:
    details = []
    if tensors := exchange.tensors():
        shape = list(exchange.shape or tensors[0].shape)
        details.append(f"{str(tensors[0].dtype).removeprefix('torch.')}{shape}")
    if exchange.reduction:
        details.append(exchange.reduction)
    if exchange.root is not None:
        details.append(f"root {ranks[exchange.root]}")
    if exchange.peer is not None:
        details.append(f"{'to' if exchange.name == 'send' else 'from'} rank {ranks[exchange.peer]}")
    return f"{exchange.name}({', '.join(details)})"


def _amount(tensor: Any) -> list[Any] | None:
    return None if tensor is None else [str(tensor.dtype), tensor.numel()]


def _region(tensor: Any) -> Region:
    return Region(tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.itemsize)


def _pairs_other_elements(one: list[int], other: list[int]) -> bool:
    """NCCL sees only a count, so a flat buffer may stand for any shape. A transpose may not."""
    one, other = ([size for size in shape if size != 1] for shape in (one, other))
    return len(one) == len(other) > 1 and one != other and math.prod(one) > 0


class Transfer:
    """`place` names the device, among all those of the job."""

    def __init__(self, group: Group, exchange: Exchange, place: str, is_batched: bool) -> None:
        self.group, self.exchange, self.is_batched = group, exchange, is_batched
        self.place = place
        peer = exchange.peer
        self.others = [r for r in range(group.size) if r != group.rank and peer in (None, r)]
        # NCCL gives each pair a stream of its own, for what is sent outside a batch.
        self.stream = clocks.stream((group.name, None if is_batched else peer))
        self.step = races.Step(self.stream, 0, exchange.name, current_line(), "collective")
        self.clock: clocks.Clock = {}  # what has ended once this has
        self.action = _describe(exchange, group.ranks)
        self.needed: waiting.Needed = []
        self._headers: dict[int, Header] = {}
        self._own_part: Any = None
        self._lock = threading.Lock()

    def position(self) -> waiting.Position:
        rank = self.group.ranks[self.group.rank]
        return waiting.position(rank, self.action, stack_of(self.step.line))

    def start(self, after: clocks.Stream) -> None:
        self.stream.device = after.device
        self.stream.wait(after.clock)
        for earlier in list(unfinished):
            if self.stream.is_after(*earlier.step[:2]) and earlier._writes_to(self.exchange):
                earlier.finish()
        self.step = self.step._replace(time=self.stream.advance())
        self.clock = dict(self.stream.clock)
        for tensors, writes in ((self.exchange.inputs, False), (self.exchange.outputs, True)):
            for tensor in {id(tensor): tensor for tensor in tensors.values()}.values():
                races.use(self.step, tensor, writes)
        waiting.posting_threads.add(threading.get_ident())
        self._send()
        unfinished.append(self)

    def _writes_to(self, other: Exchange) -> bool:
        own = {_region(tensor) for tensor in self.exchange.outputs.values() if tensor.numel()}
        return any(_region(t).overlaps(region) for t in other.tensors() for region in own)

    def _reduces_in_place(self) -> bool:
        exchange, rank = self.exchange, self.group.rank
        return bool(exchange.reduction) and exchange.inputs.get(rank) is exchange.outputs.get(rank)

    def _lanes(self) -> tuple[str, str]:
        """Return the lane in which it sends, and the one in which it gets its answers."""
        name = self.group.name
        if self.exchange.peer is None:
            return name, name
        lanes = f"{name} send", f"{name} recv"
        return lanes if self.exchange.name == "send" else lanes[::-1]

    def _send(self) -> None:
        exchange, group, (lane, answers) = self.exchange, self.group, self._lanes()
        common = {
            "call": [exchange.name, exchange.root, exchange.reduction],
            "shape": list(exchange.shape),
            "place": self.place,
            "position": self.position(),
        }
        views: dict[int, Any] = {}
        for rank, tensor in exchange.inputs.items():
            if id(tensor) not in views:
                views[id(tensor)] = host.view(tensor).resolve_conj().contiguous()
            if rank == group.rank and not self._reduces_in_place():
                self._own_part = views[id(tensor)].clone().view(-1)
        for rank in self.others:
            peer, part = group.members[rank], exchange.inputs.get(rank)
            header = common | {"gives": _amount(part), "takes": _amount(exchange.outputs.get(rank))}
            if exchange.peer is not None and not self.is_batched:
                header["turn"] = peer.sent[answers]  # how many went the other way before it
            self._headers[rank] = header
            data = views.get(id(part))
            peer.send(lane, header, *(() if data is None else (data.data_ptr(), data.nbytes)))
            self.needed.append((peer, answers, peer.sent[lane]))
        if exchange.peer == group.rank:
            self._match_with_itself()

    def _match_with_itself(self) -> None:
        """Pair a send to this very rank with its recv, which a batch may hold."""
        for other in unfinished:
            pair = sorted((self, other), key=lambda transfer: transfer.exchange.name)
            names = [transfer.exchange.name for transfer in pair]
            is_alike = other.group is self.group and other.exchange.peer == self.exchange.peer
            if is_alike and names == ["recv", "send"] and pair[0]._own_part is None:
                pair[0]._own_part, pair[1]._own_part = pair[1]._own_part, None
                if pair[0]._own_part is not None:
                    return

    def has_arrived(self) -> bool:
        return all((lane, number) in peer.inbox for peer, lane, number in self.needed)

    def raise_if_abandoned(self) -> None:
        for peer, lane, number in self.needed:
            if waiting.has_gone(peer, self.group.name) and (lane, number) not in peer.inbox:
                self.finish()

    def finish(self, timeout: float | None = None) -> None:
        """Wait for the other ranks, and write the results. Its stream's earlier work ends first."""
        for earlier in list(unfinished):
            if earlier.stream is self.stream and earlier.step.time <= self.step.time:
                with earlier._lock:
                    if earlier in unfinished:
                        earlier._finish(timeout)

    def _finish(self, timeout: float | None) -> None:
        seconds = timeout or self.group.timeout.total_seconds()
        try:
            if not self.has_arrived() and not waiting.wait_for(
                network(), self.group.name, self.needed, self.position(), seconds
            ):
                raise dist.DistBackendError(f"{self.action} timed out after {seconds:g} s")
            messages = [peer.inbox.pop((lane, number)) for peer, lane, number in self.needed]
            answers = dict(zip(self.others, messages, strict=True))
            self._compare({rank: answer.header for rank, answer in answers.items()})
            with torch_compat.without_torch_function(), torch_compat.without_autocast():
                launches.unprofiled(self._write, answers)
            network().spare.extend(m.data for m in messages if len(m.data) >= SMALL)
        finally:
            unfinished.remove(self)
            self.exchange, self.needed, self._own_part = Exchange(self.exchange.name), [], None

    def _compare(self, headers: dict[int, Header]) -> None:
        ranks = self.group.ranks
        for rank, theirs in headers.items():
            if theirs["place"] == self.place:
                first, second = sorted((ranks[rank], ranks[self.group.rank]))
                kind = self.place.split()[0]
                raise dist.DistBackendError(
                    f"Duplicate GPU detected : rank {first} and rank {second} both on the same "
                    f"{kind.upper()} device. Each rank needs one of its own: call "
                    f"torch.{kind}.set_device(local_rank) first."
                )
        for rank, theirs in headers.items():
            if reason := self._difference(self._headers[rank], theirs):
                positions = [self.position(), *(h["position"] for h in headers.values())]
                waiting.fail(network(), reason, positions, "the ranks' collectives do not match")

    def _difference(self, own: Header, theirs: Header) -> str:
        if self.exchange.peer is None:
            for index, reason in enumerate(("collective", "root", "reduction")):
                if own["call"][index] != theirs["call"][index]:
                    return reason
        elif "turn" in own and own["turn"] != theirs.get("turn", own["turn"]):
            return "order"
        for gives, takes in ((own["gives"], theirs["takes"]), (theirs["gives"], own["takes"])):
            if gives != takes and (gives[1] or takes[1]):
                return "dtype" if gives[0] != takes[0] else "size"
        return "size" if _pairs_other_elements(own["shape"], theirs["shape"]) else ""

    def _write(self, answers: dict[int, Message]) -> None:
        parts = {}
        for rank, output in self.exchange.outputs.items():
            if rank == self.group.rank:
                is_needed = self._reduces_in_place() and output.untyped_storage().nbytes()
                own = host.view(output).resolve_conj().reshape(-1) if is_needed else self._own_part
                parts[rank] = own
            elif output.numel():
                parts[rank] = torch.frombuffer(answers[rank].data, dtype=output.dtype)
        for rank, output in self.exchange.outputs.items():
            # Its storage may have been freed meanwhile, if nothing waited for this.
            if output.numel() and output.untyped_storage().nbytes():
                if parts[rank] is None:
                    raise dist.DistBackendError("A recv from this very rank has no send before it")
                if self.exchange.reduction:
                    reduce_into(host.view(output), list(parts.values()), self.exchange.reduction)
                    return
                host.view(output).copy_(parts[rank].view(output.shape))


def finish_those_before(stream: clocks.Stream) -> None:
    for transfer in list(unfinished):
        if stream.is_after(*transfer.step[:2]):
            transfer.finish()
