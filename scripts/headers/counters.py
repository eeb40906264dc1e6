"""The parameter structs of the profiler interfaces. Each release may be shorter or longer by whole fields at the end."""

import re
from collections.abc import Iterator

from .releases import ROOT, Release, field_is_at, lay_out

SIZES = {"u8": 1, "u16": 2, "u32": 4}

# `structSize` and `pPriv`.
LEADING_BYTES = 16


def our_structs() -> dict[str, list[tuple[str, int]]]:
    """By function or struct: each field with its size."""
    paths = sorted(ROOT.glob("sampler/cupti/src/counters/*.rs"))
    text = "".join(path.read_text().split("/// `params!")[0] for path in paths)
    uses = re.findall(r"(?:invoke!\(\s*[\w.]+,|params!\()\s*(\w+)\s*\{(.*?)\}\s*\)", text, re.DOTALL)
    return {
        name: [(field, SIZES.get(kind, 8)) for field, kind in re.findall(r"(\w+): ([\w* ]+?)\s+=", body)]
        for name, body in uses
    }


def checks(release: Release) -> Iterator[str]:
    """These also print the name of each struct whose size is that of the release."""
    for name, fields in our_structs().items():
        function = re.search(rf"\b{name}\s*\(\s*(\w+)\s*\*", release.text)
        struct = function[1] if function else name
        end = re.search(rf"\}}\s*{struct};", release.text)
        if not end:
            continue
        theirs = re.findall(r"(\w+)\s*;", release.text[release.text.rindex("{", 0, end.start()) : end.start()])
        offsets = lay_out([size for _, size in fields], LEADING_BYTES)
        for (field, size), offset, _ in zip(fields, offsets, theirs[2:], strict=False):
            yield field_is_at(struct, field, offset, size)
        our_bytes, last = offsets[-1] + fields[-1][1] if fields else LEADING_BYTES, theirs[-1]
        yield f'if (offsetof({struct}, {last}) + sizeof((({struct} *)0)->{last}) == {our_bytes}) puts("{name}");'
