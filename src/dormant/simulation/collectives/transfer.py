"""Runs a collective, or a batch of them, as a task on a stream, and checks that the ranks agree."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from ..callers import Line, current_line, stack_of
from ..dry_run.copies import NONE, REAL
from ..gaps import is_first, record
from ..ordering import backlog, clocks, races
from ..ordering.waits import changed
from . import bootstrap, calls, failure, needs
from .calls import Call
from .communicator import Communicator
from .exchange import Exchange, reduce_into
from .needs import Need
from .network import SMALL, Message, network

Header = dict[str, Any]

PAIR_ELEMENTS = ("all_reduce", "reduce", "broadcast")  # each has one tensor, on every rank


def _describe(exchanges: Sequence[Exchange], call: Call | None, ranks: Sequence[int]) -> str:
    first = exchanges[0]
    name = call.name if call else first.name
    if name == "barrier":
        return "barrier()"
    details = []
    if tensors := first.tensors():
        dtype, shape = (call.dtype, call.shape) if call else (tensors[0].dtype, tensors[0].shape)
        details.append(f"{str(dtype).removeprefix('torch.')}{list(shape)}")
    if first.reduction:
        details.append(first.reduction)
    if first.root is not None and name == first.name:
        details.append(f"root {ranks[first.root]}")
    if first.peer is not None and name == first.name:
        details.append(f"{'to' if name == 'send' else 'from'} rank {ranks[first.peer]}")
    more = f" and {len(exchanges) - 1} more" if exchanges[1:] and name in ("send", "recv") else ""
    return f"{name}({', '.join(details)}){more}"


def _amount(tensor: Any) -> list[Any]:
    return [None, 0] if tensor is None else [str(tensor.dtype), tensor.numel()]


def _pairs_other_elements(one: list[int], other: list[int]) -> bool:
    """Return True if two shapes would pair the wrong elements, as a transpose does.

    NCCL sees only a count of elements, so a flat buffer matches any shape.
    """
    one, other = ([size for size in shape if size != 1] for shape in (one, other))
    return len(one) == len(other) > 1 and one != other and math.prod(one) > 0


def _difference(own: Header, theirs: Header) -> str:
    """Return the reason why two ranks' calls do not match, or "" if they do."""
    asked, reason = {own["asked"], theirs["asked"]}, _difference_in_nccl(own, theirs)
    if len(asked - {None}) > 1 and (reason or "barrier" in asked):
        return "collective"
    # torch has the library gather uneven tensors in another way than even ones.
    return "size" if reason == "collective" and None not in asked else reason


def _difference_in_nccl(own: Header, theirs: Header) -> str:
    if own["name"] != theirs["name"]:
        return "collective"
    for reason in ("root", "reduction"):
        if own[reason] != theirs[reason]:
            return reason
    for gives, takes in ((own["gives"], theirs["takes"]), (theirs["gives"], own["takes"])):
        if gives != takes and (gives[1] or takes[1]):
            return "dtype" if gives[0] != takes[0] else "size"
    return "size" if _pairs_other_elements(own["shape"], theirs["shape"]) else ""


class Transfer(backlog.Task):
    """Sends each other rank its data and a header, and ends when it has received theirs."""

    notices_an_end = False

    def __init__(
        self,
        communicator: Communicator,
        exchanges: list[Exchange],
        streams: Sequence[clocks.Stream],
        call: Call | None,
    ) -> None:
        first, stream = exchanges[0], streams[0]
        # A communicator's calls run in their order, whichever streams they are on.
        for clock in (communicator.clock, *(other.clock for other in streams[1:])):
            stream.wait(clock)
        super().__init__(streams, stream.advance())
        for other in streams[1:]:
            other.wait(self.clock)
        communicator.clock = self.clock
        self.communicator, self.exchanges = communicator, exchanges
        self._asked = call and call.name
        self._shape = list(call.shape) if call and call.name in PAIR_ELEMENTS else []
        self.step = races.Step(
            stream, self.time, self._asked or first.name, current_line(), "collective"
        )
        action = _describe(exchanges, call, [each.global_rank for each in communicator.members])
        if first.peer is None or self._asked not in (None, "send", "recv"):
            communicator.collectives += 1
            self.entry = calls.note(action, communicator.name, communicator.collectives)
        else:
            self.entry = calls.entry(action)
        if calls.current.call:
            clocks.merge(calls.current.call.result.clock, self.clock)
        self._sent: list[dict[int, tuple[Header, Need]]] = []  # for each exchange, by rank
        self._room: list[Need] = []  # the `recv`s that its sends wait for, in place of their own
        self._earlier_sends: dict[int, tuple[int, Line | None]] = {}  # how many, and the last line

    def missing(self) -> list[Need]:
        if self.communicator.failure:
            return []
        return [need for need in self._needs() if not need.has_arrived()]

    def _needs(self) -> Iterator[Need]:
        yield from (need for sent in self._sent for _, need in sent.values())
        yield from self._room

    def start(self) -> None:
        if not self.communicator.is_cancelled():
            self._count_sends_and_recvs()
            self._sent = [self._send(exchange) for exchange in self.exchanges]

    def _count_sends_and_recvs(self) -> None:
        fifos = self.communicator.fifos
        pairs = [(each.name, each.peer) for each in self.exchanges if each.peer in fifos]
        self._earlier_sends = {r: (fifos[r].sends, fifos[r].last_send) for _, r in pairs}
        for name, rank in pairs:
            if name == "send":
                fifos[rank].sends += 1
                fifos[rank].last_send = self.step.line
            else:
                fifos[rank].recvs += 1

    def _note_crossed_sends(self, rank: int, sender: Header) -> None:
        """Record it if this `recv` and the sender's each came behind a send to the other."""
        count, line = self._earlier_sends.get(rank, (0, None))
        if line and count > sender.get("recvs", count) and is_first("crossed", line):
            peer = self.communicator.members[rank].global_rank
            record("crossed", peer=peer, stack=stack_of(line))

    def _send(self, exchange: Exchange) -> dict[int, tuple[Header, Need]]:
        communicator, own = self.communicator, self.communicator.rank
        common = {
            "name": exchange.name if exchange.peer is None else "",
            "asked": self._asked if exchange.peer is None else None,
            "root": exchange.root,
            "reduction": exchange.reduction,
            "factor": None if exchange.factor is None else exchange.factor.item(),
            "shape": self._shape,
            "quality": exchange.payload.quality() if exchange.payload else REAL,
            "place": communicator.place,
            "position": calls.position(
                self.entry.action, stack_of(self.step.line), self.entry.serial
            ),
        }
        if exchange.peer is None:
            ranks, lanes = [rank for rank in range(communicator.size) if rank != own], ("", "")
        else:
            ranks = [exchange.peer]
            lanes = ("send", "recv") if exchange.name == "send" else ("recv", "send")
            if fifo := communicator.fifos.get(exchange.peer):
                common["recvs"] = fifo.recvs
        sent = {}
        for rank in ranks:
            peer, part = communicator.members[rank].peer, exchange.inputs.get(rank)
            header = common | {"gives": _amount(part), "takes": _amount(exchange.outputs.get(rank))}
            lane = f"{own}>{rank} {lanes[0]}"
            with changed:
                if communicator.failure:  # its counts may have been deleted
                    break
                number = needs.count(communicator.name, lane)
            has_data = part is not None and common["quality"] != NONE
            data = part.resolve_conj().contiguous() if has_data else None  # type: ignore[union-attr]
            where = () if data is None else (data.data_ptr(), data.nbytes)
            peer.send((communicator.name, lane, number), header, *where)
            answer = Need(peer, (communicator.name, f"{rank}>{own} {lanes[1]}", number))
            if exchange.name == "send" and (fifo := communicator.fifos.get(rank)):
                # Only the receiver compares the two calls, since the sender may have gone on.
                self._room += fifo.add(exchange.inputs[rank].nbytes, answer)
            else:
                sent[rank] = header, answer
        return sent

    def can_finish(self) -> bool:
        return self.communicator.is_cancelled() or all(map(Need.has_arrived, self._needs()))

    def finish(self) -> None:
        with changed:
            sent, self._sent = self._sent, []
            exchanges, self.exchanges = self.exchanges, []
            if self.communicator.is_cancelled():
                return
            while self._room:
                self._room.pop().take()
            answers = [{rank: need.take() for rank, (_, need) in each.items()} for each in sent]
        for exchange, own, theirs in zip(exchanges, sent, answers, strict=True):
            if self.communicator.place:
                self._require_own_devices(theirs)
            for rank, (header, _) in own.items():
                if reason := _difference(header, theirs[rank].header):
                    positions = {own[r][1].peer: m.header["position"] for r, m in theirs.items()}
                    failure.mismatch(reason, calls.position_of(self.entry), positions)
                    return
                self._note_crossed_sends(rank, theirs[rank].header)
            self._write(exchange, theirs)
            network().spare.extend(m.data for m in theirs.values() if len(m.data) >= SMALL)

    def _require_own_devices(self, answers: dict[int, Message]) -> None:
        own = self.communicator
        places = {rank: answer.header["place"] for rank, answer in answers.items()}
        places[own.rank] = own.place
        try:
            bootstrap.require_own_devices(
                (own.members[r].global_rank, p) for r, p in places.items()
            )
        except ValueError as error:
            raise dist.DistBackendError(str(error)) from None

    def _write(self, exchange: Exchange, answers: dict[int, Message]) -> None:
        outputs = {rank: output for rank, output in exchange.outputs.items() if output.numel()}
        if payload := exchange.payload:
            theirs = [answers[rank].header["quality"] for rank in outputs if rank in answers]
            quality = max([*theirs, payload.quality() if len(theirs) < len(outputs) else REAL])
            payload.receive(quality, list({id(t): t for t in outputs.values()}.values()))
            if quality == NONE:
                return
        parts = {
            rank: torch.frombuffer(answers[rank].data, dtype=output.dtype)
            if rank in answers
            else exchange.inputs[rank]
            for rank, output in outputs.items()
        }
        if exchange.reduction and outputs:
            own = None if exchange.factor is None else exchange.factor.item()
            factors = [answers[r].header["factor"] if r in answers else own for r in parts]
            output = outputs[self.communicator.rank]
            reduce_into(output, list(parts.values()), exchange.reduction, factors)
            return
        # Its own part goes first, since another's may be written where that lies.
        for rank in sorted(outputs, key=answers.__contains__):
            if outputs[rank].data_ptr() != parts[rank].data_ptr():
                outputs[rank].copy_(parts[rank].reshape(outputs[rank].shape))


def launch(
    communicator: Communicator,
    exchanges: list[Exchange],
    streams: Sequence[clocks.Stream],
    call: Call | None,
) -> Transfer:
    """Queue exchanges to run together on the streams."""
    backlog.raise_error()
    if communicator.failure:
        raise dist.DistBackendError(communicator.failure)
    with changed:
        transfer = Transfer(communicator, exchanges, streams, call)
        backlog.add(transfer)
    return transfer
