"""NVIDIA's headers, from PyPI, and compiling against them."""

import re
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# The versions of cuda-cupti, cuda-runtime, the package with the compiler's headers, and nvml-dev.
PACKAGES = {
    "11.8": "cuda-cupti-cu11==11.8.87 cuda-runtime-cu11==11.8.89 cuda-nvcc-cu11==11.8.89 nvml-dev-cu11==11.8.86",
    "12.6": "cuda-cupti-cu12==12.6.68 cuda-runtime-cu12==12.6.68 cuda-nvcc-cu12==12.6.68 nvml-dev-cu12==12.6.68",
    "13.0": "cuda-cupti==13.0.85 cuda-runtime==13.0.96 cuda-crt==13.0.88 nvml-dev==13.0.87",
    "13.5": "cuda-cupti==13.5.25 cuda-runtime==13.5.76 cuda-crt==13.5.79 nvml-dev==13.5.79",
}

INCLUDED = """cupti cupti_profiler_target cupti_target cupti_profiler_host cupti_range_profiler cupti_pmsampling
    cupti_pcsampling nvperf_cuda_host nvml"""

PRELUDE = """
#include <cstddef>
#include <cstdio>
#include <type_traits>
template <class T> constexpr int width = std::is_pointer_v<T> ? -1 : int(sizeof(T));
// A handle may be passed as an integer of its size.
template <class T> constexpr bool fits(int ours) { return ours == width<T> || (ours == 8 && width<T> == -1); }
template <int... Widths, class Result, class... Arguments> constexpr bool takes(Result (*)(Arguments...)) {
  if constexpr (sizeof...(Widths) != sizeof...(Arguments)) return false;
  else return sizeof(Result) == 4 && (fits<Arguments>(Widths) && ...);
}
// The sizes of the result, or 0 for none, and of the arguments.
template <int Result, int... Sizes, class R, class... Arguments> constexpr bool is_like(R (*)(Arguments...)) {
  if constexpr (sizeof...(Sizes) != sizeof...(Arguments)) return false;
  else if constexpr (std::is_void_v<R>) return Result == 0 && ((sizeof(Arguments) == Sizes) && ...);
  else return Result == sizeof(R) && ((sizeof(Arguments) == Sizes) && ...);
}
"""


class Mismatch(Exception):
    """The code and the headers disagree, or a check no longer finds what it is about."""


class Release:
    def __init__(self, name: str) -> None:
        self.name, self.folder = name, ROOT / "target/headers" / name
        if not self.folder.exists():
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(self.folder)]
            subprocess.run(pip + [f"nvidia-{package}" for package in PACKAGES[name].split()], check=True)
        self.includes = sorted(self.folder.glob("nvidia/*/include"))

    @cached_property
    def text(self) -> str:
        """The headers that matter, without their comments."""
        patterns = ("cupti*.h", "nvperf*.h", "nvml.h", "cuda.h", "generated_cuda_meta.h")
        paths = [path for folder in self.includes for pattern in patterns for path in sorted(folder.glob(pattern))]
        text = "".join(path.read_text(errors="replace") for path in paths)
        return re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)

    @cached_property
    def words(self) -> set[str]:
        return set(re.findall(r"\w+", self.text))

    def run(self, statements: list[str]) -> list[str]:
        """Compiles these as the body of `main`, and returns the words that it prints."""
        names = [name for name in INCLUDED.split() if any((each / f"{name}.h").exists() for each in self.includes)]
        return compile_and_run(self.name, self.includes, names, statements)


def compile_and_run(release: str, includes: list[Path], headers: list[str], statements: list[str]) -> list[str]:
    source = "\n".join([*(f"#include <{name}.h>" for name in headers), PRELUDE, "int main() {", *statements, "}"])
    with tempfile.TemporaryDirectory() as scratch:
        compiler = ["g++", "-std=c++17", "-w", "-xc++", "-", "-o", f"{scratch}/check"]
        compiler += [f"-I{folder}" for folder in includes]
        if subprocess.run(compiler, input=source, text=True, check=False).returncode:
            raise Mismatch(f"the code differs from the headers of {release}")
        return subprocess.run([f"{scratch}/check"], capture_output=True, text=True, check=True).stdout.split()


def source(path: str) -> str:
    return (ROOT / path).read_text()


def field_is_at(struct: str, field: str, offset: int, size: int) -> str:
    return f"static_assert(offsetof({struct}, {field}) == {offset} && sizeof((({struct} *)0)->{field}) == {size});"


def lay_out(sizes: list[int], start: int = 0) -> list[int]:
    """The offsets that C gives to scalars of these sizes."""
    offsets = []
    for size in sizes:
        offsets.append(-(-start // size) * size)
        start = offsets[-1] + size
    return offsets
