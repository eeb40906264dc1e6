"""Every `call!` into CUPTI or the driver: the number of its arguments, and whether each is a pointer or else its size."""

import re
from collections.abc import Iterator

from .releases import ROOT, Mismatch

# Calls that are only made from this cuptiGetVersion on.
LATER_CALLS = {
    "cuptiActivityEnableDriverApi": 23,
    "cuptiActivityEnableRuntimeApi": 23,
    "cuptiActivityEnableAllSyncRecords": 26,
    "cuCheckpointProcessLock": 26,
}

INTEGERS = {"u8": 1, "u32": 4, "c_int": 4, "u64": 8, "usize": 8}


def checks() -> Iterator[str]:
    paths = sorted(ROOT.glob("sampler/cupti/src/**/*.rs"))
    text = re.sub(r"//[^\n]*", "", "".join(path.read_text() for path in paths))
    calls = re.findall(r"\bcall!\(\s*[\w.]+,\s*(cu\w+)\((.*?)\)\s*\)(?=[\s?.;}])", text, re.DOTALL)
    if len(calls) != len(re.findall(r"\bcall!\(", text)):
        raise Mismatch("a use of `call!` was not recognised")
    for name, arguments in calls:
        widths = [INTEGERS.get(kind.strip(), -1) for kind in re.findall(r"=>\s*([^,]+)", arguments)]
        check = f"static_assert(takes<{', '.join(map(str, widths))}>({name}));"
        yield f"#if CUPTI_API_VERSION >= {LATER_CALLS.get(name, 0)}\n{check}\n#endif"
