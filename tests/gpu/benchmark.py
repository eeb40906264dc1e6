#!/usr/bin/env python3
"""Measures what recording costs on a real GPU, beside the CUPTI floor, Nsight Systems, torch.profiler and py-spy.

It needs what check.py needs, nsys and py-spy. Each figure is a median with its interval. A tracer that did not
capture its kernels is an error, and a missed target gives exit status 1.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benches import footprint, memory, stacks, steps
from benches.figures import Figure
from benches.tracers import find_nsys
from rig import HERE, Rig, Tools


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=HERE / "../../target/release", help="has sampler and gptui")
    parser.add_argument("--nsys", type=Path, help="by default the one on PATH, or Nsight Compute's")
    parser.add_argument("--processes", type=int, default=5, help="that each tracer gets for each model")
    parser.add_argument("--together", type=int, default=1, help="how many of those may hold GPU memory at a time")
    parser.add_argument("--pairs", type=int, default=60, help="of turns where tracers alternate")
    parser.add_argument("--list", action="store_true", help="only name the parts")
    parser.add_argument("names", nargs="*", help="run the parts whose names start with one of these")
    return parser.parse_args()


def parts(options: argparse.Namespace) -> dict[str, Callable[[Rig], Iterator[Figure]]]:
    def across(model: str, rig: Rig) -> Iterator[Figure]:
        return steps.across_processes(rig, model, find_nsys(options.nsys), options.processes, options.together)

    return {
        **{f"across.{model}": partial(across, model) for model in steps.STEPS_A_TURN},
        **{f"within.{model}": partial(steps.within_process, model, options.pairs) for model in steps.NEAR_THE_FLOOR},
        **{f"stacks.{model}": partial(stacks.cost, model, options.pairs) for model in steps.LAUNCH_BOUND},
        **{f"memory.{model}": partial(memory.cost, model, options.pairs) for model in steps.LAUNCH_BOUND},
        "start_and_stop": lambda rig: footprint.start_and_stop(rig, find_nsys(options.nsys)),
        "sampler": footprint.sampler,
        "size": footprint.size,
    }


def main() -> int:
    options = parse()
    chosen = {name: part for name, part in parts(options).items() if name.startswith(tuple(options.names or [""]))}
    if options.list or not chosen:
        print("\n".join(chosen or parts(options)))
        return 0 if chosen else 2

    status = 0
    with tempfile.TemporaryDirectory() as scratch:
        tools = Tools(options.bin.resolve(), Path(scratch))
        print(tools.describe_gpu(), flush=True)
        for name, part in chosen.items():
            try:
                for figure in part(Rig(tools, Path(scratch) / name)):
                    print(f"{name:15} {figure}", flush=True)
                    status = max(status, int(figure.misses_target()))
            except Exception as reason:  # noqa: BLE001 - whatever one part does, the others must still run
                print(f"{name:15} NOT MEASURED: {str(reason)[-900:] or repr(reason)}", flush=True)
                status = 2
    return status


if __name__ == "__main__":
    sys.exit(main())
