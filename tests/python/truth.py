"""What Python itself says that a stack is. Like all in this folder, it runs on 3.6 too."""

import sys
from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    # The function, file and line of each entry, outermost first.
    Stack = tuple[tuple[str, str, int], ...]

MAX_ENTRIES = 256
OUTERMOST_KEPT = 64
NAME = "co_qualname" if sys.version_info >= (3, 11) else "co_name"


def stack_of(frame: "FrameType | None") -> "Stack":
    """The stack that ends with this frame, without its middle if it is too deep for a trace."""
    entries = []
    while frame is not None:
        code = frame.f_code
        entries.append((getattr(code, NAME), code.co_filename, frame.f_lineno or 0))
        frame = frame.f_back
    entries.reverse()
    if len(entries) > MAX_ENTRIES:
        omitted = len(entries) - MAX_ENTRIES + 1
        entries[OUTERMOST_KEPT : OUTERMOST_KEPT + omitted] = [("", "", omitted)]
    return tuple(entries)
