"""Typing on a line, and waiting for what comes back."""

import os
import re
import select
import time

# This timeout only ends a check that hangs. An emulated processor on a busy machine is slow.
TIMEOUT_S = 300


class Failure(Exception):
    """A check did not find what it expected."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failure(f"{what}: {found!r}, not {wanted!r}")


class Terminal:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.unread = bytearray()

    def type(self, keys: str) -> None:
        os.write(self.descriptor, keys.encode())

    def read(self, within_s: float) -> bool:
        """Takes what arrives first, and says whether anything did."""
        is_ready, _, _ = select.select([self.descriptor], [], [], within_s)
        try:
            arrived = os.read(self.descriptor, 1 << 16) if is_ready else b""
        except OSError:
            # This is how a pseudo-terminal says that its other end is closed.
            arrived = b""
        self.unread += arrived
        return bool(arrived)

    def wait_for(self, pattern: str) -> str:
        """Returns all that has arrived since the last call, up to the end of the first match."""
        deadline = time.monotonic() + TIMEOUT_S
        while not (match := re.search(pattern.encode(), self.unread)):
            remaining_s = deadline - time.monotonic()
            if remaining_s < 0 or not self.read(remaining_s):
                raise Failure(f"{pattern!r} never came after {bytes(self.unread[-600:])!r}")
        text = self.unread[: match.end()]
        self.unread = self.unread[match.end() :]
        return text.decode(errors="replace")
