"""Where the fields of activity records, and of what a launch callback is given, lie."""

import re
from collections.abc import Iterator

from .releases import ROOT, Mismatch, Release, field_is_at, lay_out, source

# The oldest form of each record that CUPTI 10.2 or later delivers. Headers keep the old forms beside the new.
OLDEST_FORM = {"Kernel": 4, "Device": 2, "Memory": 2, "UnifiedMemoryCounter": 2}

CALL_DATA = """callbackSite functionName functionParams functionReturnValue symbolName context contextUid
    correlationData correlationId"""
GEOMETRY = "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes hStream"

# The structs of PC sampling: ours, NVIDIA's, and the fields of theirs.
PC_SAMPLING = [
    ("Setting", "CUpti_PCSamplingConfigurationInfo", "attributeType attributeStatus attributeData.invalidData.data[0]"),
    ("ReasonCount", "CUpti_PCSamplingStallReason", "pcSamplingStallReasonIndex samples"),
    ("ChecksumParams", "CUpti_GetCubinCrcParams", "size cubinSize cubin cubinCrc"),
    (
        "PcRecord",
        "CUpti_PCSamplingPCData",
        "size cubinCrc pcOffset functionIndex pad functionName stallReasonCount stallReason correlationId",
    ),
    (
        "BatchHeader",
        "CUpti_PCSamplingData",
        """size collectNumPcs totalSamples droppedSamples totalNumPcs remainingNumPcs rangeId pPcData
        nonUsrKernelsTotalSamples hardwareBufferFull""",
    ),
]


def activity(release: Release) -> Iterator[str]:
    """A field of every version must be in place in every form of its record; a later one, in the newest form."""
    modules = "".join(path.read_text() for path in sorted(ROOT.glob("sampler/cupti/src/records/*.rs")))
    table = "".join(re.findall(r"^layout! \{$(.*?)^\}", modules, re.MULTILINE | re.DOTALL))
    if not table:
        raise Mismatch("no use of `layout!` was found")
    for record, fields in re.findall(r"(\w+) \{([^}]*)\}", table):
        numbers = sorted({int(n or 1) for n in re.findall(rf"\}}\s*CUpti_Activity{record}(\d*);", release.text)})
        forms = [f"CUpti_Activity{record}{n if n > 1 else ''}" for n in numbers if n >= OLDEST_FORM.get(record, 1)]
        if not forms and all(" since " in line for line in fields.strip().splitlines()):
            continue
        if not forms:
            raise Mismatch(f"the headers have no CUpti_Activity{record}")
        for name, bits, offset, since in re.findall(r"(\w+): u(\d+) = (\d+)(?: since (\d+))?,", fields):
            for form in forms[-1:] if since else forms:
                check = field_is_at(form, name.replace("_", "."), int(offset), int(bits) // 8)
                yield f"#if CUPTI_API_VERSION >= {since or 0}\n{check}\n#endif"


def scalar_sizes(struct: str, file: str = "callbacks.rs") -> list[int]:
    body = source(f"sampler/cupti/src/counters/{file}").split(f"struct {struct} {{")[1].split("}")[0]
    kinds = re.findall(r"\w+: (.*),", body)
    return [size for kind in kinds for size in {"u8": [1], "u32": [4], "[u32; 3]": [4, 4, 4]}.get(kind, [8])]


def fields(struct: str, names: str, sizes: list[int]) -> Iterator[str]:
    for name, offset, size in zip(names.split(), lay_out(sizes), sizes, strict=True):
        yield field_is_at(struct, name, offset, size)


def callbacks(release: Release) -> Iterator[str]:
    yield from fields("CUpti_CallbackData", CALL_DATA, scalar_sizes("CallData"))
    yield from fields("CUpti_ResourceData", "context resourceHandle resourceDescriptor", scalar_sizes("ResourceData"))
    yield from fields("CUpti_ModuleResourceData", "moduleId cubinSize pCubin", scalar_sizes("ModuleData"))
    yield from fields("CUlaunchConfig", GEOMETRY, scalar_sizes("Geometry"))
    for suffix in ("_params", "_ptsz_params"):
        for launch in ("cuLaunchKernel", "cuLaunchCooperativeKernel"):
            yield from fields(launch + suffix, f"f {GEOMETRY}", [8, *scalar_sizes("Geometry")])
        yield from fields(f"cuLaunchKernelEx{suffix}", "config f", [8, 8])
    for graph in ("cuGraphLaunch", "cuGraphLaunch_ptsz", "cuGraphExecDestroy"):
        yield from fields(f"{graph}_params", "hGraphExec" if graph != "cuGraphLaunch" else "hGraph", [8])
    for capture in sorted(release.words):
        if re.fullmatch(r"cuStream(Begin\w*apture|EndCapture)\w*_params", capture):
            yield from fields(capture, "hStream", [8])


def pc_sampling(release: Release) -> Iterator[str]:
    """CUPTI steps through lists of these, so their sizes must be right too. It is only used from 12.4."""
    if "hardwareBufferFull" not in release.words:
        return
    for ours, theirs, names in PC_SAMPLING:
        yield from fields(theirs, names, scalar_sizes(ours, "pc_sampling.rs"))
    yield "static_assert(sizeof(CUpti_PCSamplingPCData) == 64 && sizeof(CUpti_PCSamplingConfigurationInfo) == 32);"
