#!/usr/bin/env python3
"""Times the import of a large PyTorch trace, made of a real one repeated, and checks that every kernel arrives.

Half of its bytes are operators with names of their own, written ahead of all GPU work as PyTorch does.
"""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import TextIO

SAMPLE = Path(__file__).parent.parent / "tests/data/resnet.kineto.json.gz"
PERIOD_US = 110_000
OPERATOR = """  {{
    "ph": "X", "cat": "cpu_op", "name": "aten::conv2d, op_id = {0}", "pid": 2169, "tid": 109748544,
    "ts": {1}.125, "dur": 4.250,
    "args": {{
      "External id": {0}, "Record function id": 0, "Input type": ["float", "float", ""], "Ev Idx": {0},
      "Input Dims": [[1, 64, 56, 56], [64, 64, 3, 3], []]
    }}
  }},
"""
MIN_MEGABYTES_PER_SECOND = 100
MAX_MEBIBYTES = 500


def write_trace(out: TextIO, size: int) -> int:
    """Writes a trace of about `size` bytes, and returns the number of its kernels."""
    head, events = gzip.decompress(SAMPLE.read_bytes()).decode().split('"traceEvents": [')
    events = events[: events.rindex("}", 0, events.index('"process_name"')) + 1] + ","
    # Every second piece is a time or a correlation id, which each repeat must move on.
    pieces = re.split(r'(?:(?<="ts": )|(?<="correlation": ))(\d+)', events)
    first_us = int(pieces[1])
    repeats = size // 2 // len(events) + 1
    operators = size // 2 // len(OPERATOR)

    out.write(f'{head}"traceEvents": [')
    out.writelines(OPERATOR.format(n, first_us + n * repeats * PERIOD_US // operators) for n in range(operators))
    numbers = [int(number) for number in pieces[1::2]]
    for repeat in range(repeats):
        pieces[1::2] = [str(number + repeat * PERIOD_US) for number in numbers]
        out.write("".join(pieces))
    out.write('{"ph": "M"}]}')
    return repeats * events.count('"cat": "kernel"')


def measure(command: list[str], megabytes: float, kernels: int) -> bool:
    """Runs one command of gptui, prints its speed and memory, and returns whether both meet their targets."""
    name = command[1]
    began = time.monotonic()
    with tempfile.TemporaryFile() as printed:
        child = subprocess.Popen(command, stdout=printed)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - began
        printed.seek(0)
        if status != 0 or (name == "summary" and json.load(printed)["kernels"] != kernels):
            sys.exit(f"gptui {name} failed, or lost kernels")

    rate = megabytes / seconds
    cpu_seconds = usage.ru_utime + usage.ru_stime
    peak_mib = usage.ru_maxrss / 1024
    print(f"{name}: {rate:.0f} MB/s ({megabytes / cpu_seconds:.0f} per second of CPU), peak {peak_mib:.0f} MiB")
    return rate >= MIN_MEGABYTES_PER_SECOND and peak_mib < MAX_MEBIBYTES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gptui", help="a release build")
    parser.add_argument("--gigabytes", type=float, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "large.json")
        result = Path(folder, "large.bin")
        with source.open("w") as out:
            kernels = write_trace(out, int(arguments.gigabytes * 1e9))
        megabytes = source.stat().st_size / 1e6
        print(f"{megabytes:.0f} MB of JSON with {kernels} kernels; load average {os.getloadavg()[0]:.1f}")

        save_is_good = measure([arguments.gptui, "save", str(source), str(result)], megabytes, kernels)
        summary_is_good = measure([arguments.gptui, "summary", str(source), "--format", "json"], megabytes, kernels)
        print(f"saved as {result.stat().st_size / 1e6:.1f} MB")
    if not (save_is_good and summary_is_good):
        sys.exit("a target was missed")


if __name__ == "__main__":
    main()
