"""PyTorch programs whose processes end in the ways that real jobs do. The argument chooses one."""

import ctypes
import multiprocessing
import os
import signal
import sys
import time

import torch


def launch(count: int) -> None:
    tensor = torch.ones(16, device="cuda")
    for _ in range(count - 1):
        tensor.mul_(1.0)
    torch.cuda.synchronize()


class Annotated:
    def __len__(self) -> int:
        return 300

    def __getitem__(self, index: int) -> int:
        with torch.cuda.nvtx.range("load"):
            return index


def loader() -> None:
    """Forked workers that make ranges, and end with os._exit."""
    launch(10)
    batches = torch.utils.data.DataLoader(Annotated(), batch_size=10, num_workers=3, multiprocessing_context="fork")
    print(f"batches={len(list(batches))}")


def crash() -> None:
    launch(50)
    time.sleep(0.5)
    os.abort()


def workers() -> None:
    """Two forked CUDA workers that end well, and with `crash` a third that does not."""
    for target, arguments in [(launch, (50,)), (launch, (50,))] + [(crash, ())] * ("crash" in sys.argv):
        worker = multiprocessing.get_context("fork").Process(target=target, args=arguments)
        worker.start()
        worker.join()


def exit_in_handler() -> None:
    """C's exit() runs as a signal handler, with the signal's number as the status, at some point of a busy loop."""
    launch(10)
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGALRM, libc.exit)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    while True:
        torch.cuda.nvtx.range_push("step")
        torch.cuda.nvtx.range_pop()


if __name__ == "__main__":
    {"launch": lambda: launch(1000), "loader": loader, "workers": workers, "exit": exit_in_handler}[sys.argv[1]]()
