"""A second reader of the frame layer, written from docs/format.md. It looks at what gptui does not show."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

BLOCK, CHECKPOINT = 2, 3


def unstuff(encoded: bytes) -> bytes:
    decoded, at = bytearray(), 0
    while at < len(encoded):
        code = encoded[at]
        decoded += encoded[at + 1 : at + code]
        at += code
        if code != 255 and at < len(encoded):
            decoded.append(0)
    return bytes(decoded)


def varints(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield value
            value = shift = 0


def worst_lateness_ns(trace: Path) -> int:
    """How far behind a checkpoint any GPU work starts that comes after it. 0 means that every checkpoint was true."""
    complete: dict[int, int] = {}
    worst = 0
    for piece in filter(None, trace.read_bytes().split(b"\0")):
        frame = unstuff(piece[:200])
        # After the kind and the recording come the sequence number and the body's first fields.
        kind, fields = frame[0], list(islice(varints(frame[5:]), 1, 11))
        if kind == CHECKPOINT:
            complete[fields[0]] = fields[1]
        elif kind == BLOCK and fields[4] > 0:
            worst = max(worst, complete.get(fields[0], 0) - fields[8])
    return worst


def finalizations_in(hello: bytes) -> int:
    """The field of a probe's greeting that follows its name, which must be in ASCII."""
    _sequence, _pid, name_bytes, *rest = varints(unstuff(hello.strip(b"\0"))[5:])
    return rest[name_bytes]
