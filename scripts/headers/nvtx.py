"""The structs, slots and constants of NVTX's payload extension, in the releases that tests/nvtx/install fetches."""

import re
import subprocess
from collections.abc import Iterator

from .releases import ROOT, Mismatch, compile_and_run, field_is_at, lay_out, source

NVTX = "sampler/probe/src/nvtx/"
FILES = ["extension.rs", "message.rs", "payload/mod.rs", "payload/entry.rs", "payload/schemas.rs"]
TEXT = "".join(source(NVTX + file) for file in FILES)

# Any other type in a struct or a signature is a pointer or has 64 bits.
SIZES = {"u8": 1, "u16": 2, "u32": 4, "i32": 4, "c_int": 4}

# Our constants that are not NVIDIA's. The earlier id is only in NCCL's copy of the headers, which no package has.
OUR_OWN = {"EARLIER_COMPAT_ID"}


def camel(name: str) -> str:
    return re.sub(r"_(\w)", lambda letter: letter[1].upper(), name)


def structs() -> Iterator[str]:
    """Each has NVIDIA's name in its comment, and NVIDIA's names for its fields."""
    found = re.findall(r"/// `(nvtx\w+_t)`.*\n#\[repr\(C\)\]\n.* \{\n([^}]*)\}", TEXT)
    if len(found) != TEXT.count("#[repr(C)]"):
        raise Mismatch(f"a struct in {NVTX} was not recognised")
    for struct, body in found:
        fields = re.findall(r"^    (?:r#)?(\w+): (.*),$", body, re.MULTILINE)
        sizes = [SIZES.get(kind, 8) for _, kind in fields]
        for (name, _), offset, size in zip(fields, lay_out(sizes), sizes, strict=True):
            yield field_is_at(struct, camel(name), offset, size)
        # These come in arrays, so they may not grow either.
        if struct in ("nvtxPayloadData_t", "nvtxPayloadSchemaEntry_t"):
            yield f"static_assert(sizeof({struct}) == {lay_out(sizes)[-1] + sizes[-1]});"


def slots() -> Iterator[str]:
    """The number and the signature of each. Our functions have NVIDIA's names, less the prefix."""
    for slot, ours in re.findall(r"\((\d+), (\w+) as _\)", TEXT):
        [(arguments, result)] = re.findall(rf'extern "C" fn {ours}\(([^)]*)\)(?: -> (\w+))? \{{', TEXT)
        sizes = [SIZES.get(result, 8) if result else 0]
        sizes += [SIZES.get(kind.strip(), 8) for kind in re.findall(r": ([^,]+)", arguments)]
        theirs = camel(f"nvtx_{ours}")
        yield f"static_assert(NVTX3EXT_CBID_{theirs} == {slot} && is_like<{str(sizes)[1:-1]}>({theirs}));"


def constants() -> dict[str, str]:
    """By NVIDIA's name. A module stands for a further part of the prefix."""
    constant = r"const (\w+): [iu](?:16|32|64) = (.*?)(?:_u32 as i32)?;"
    found = {f"NVTX_{name}": value for name, value in re.findall(f"^{constant}", TEXT, re.MULTILINE)}
    for module, body in re.findall(r"^mod (\w+) \{([^}]*)\}", TEXT, re.MULTILINE):
        found |= {f"NVTX_PAYLOAD_{module.upper()}_{name}": value for name, value in re.findall(constant, body)}
    # As C++ writes them: without separators, and wide enough for a shift by 32.
    in_cpp = {name: f"({value.replace('_', '').replace(' <<', 'ull <<')})" for name, value in found.items()}
    return {name: value for name, value in in_cpp.items() if name.removeprefix("NVTX_") not in OUR_OWN}


def type_sizes() -> Iterator[str]:
    """NVTX has a table of these, in which each type's alignment is its size."""
    [listed] = re.findall(r"C_TYPE_BYTES: .* =\s*\[([^]]*)\];", TEXT)
    for number, size in enumerate(re.findall(r"\d+", listed), start=1):
        theirs = f"NVTX_EXT_PAYLOAD_VERSIONED_ID(nvtxExtPayloadTypeInfo)[{number}]"
        # It has no size for a type that the language lacks, as C++17 lacks char8_t.
        yield f'if ({theirs}.size && ({theirs}.size != {size} || {theirs}.align != {size})) puts("type-{number}");'


def check() -> None:
    subprocess.run([ROOT / "tests/nvtx/install"], check=True)
    numbers = constants()
    unconfirmed = set(numbers)
    for folder in sorted(ROOT.glob("target/nvtx/nvidia-nvtx/*")):
        [include] = folder.glob("nvidia/*/include")
        words = {word for header in include.glob("nvtx3/*.h") for word in re.findall(r"\w+", header.read_text())}
        known = numbers.keys() & words
        groups = {
            "fields": [*structs()],
            "slots": [*slots()],
            "constants": [f"static_assert({name} == {numbers[name]});" for name in known],
            "sizes of types": [*type_sizes()],
        }
        if not all(groups.values()):
            raise Mismatch(f"a check no longer finds what it is about in {NVTX}")
        checks = [check for group in groups.values() for check in group]
        if differing := compile_and_run(f"NVTX {folder.name}", [include], ["nvtx3/nvToolsExtPayload"], checks):
            raise Mismatch(f"NVTX {folder.name} has other sizes for: {' '.join(differing)}")
        unconfirmed -= known
        print(f"NVTX {folder.name}: " + ", ".join(f"{len(group)} {name}" for name, group in groups.items()))
    if unconfirmed:
        raise Mismatch(f"no release of NVTX has these: {' '.join(sorted(unconfirmed))}")
