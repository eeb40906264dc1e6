"""Asks a slow server for each batch's features. The twin asks for those of ten batches at once."""

import socket
import threading
import time

import torch
from harness import IS_MENDED, measure, wait_for_turn
from network import build_batch, build_frozen_model

LATENCY_S = 0.016
BATCHES_A_REQUEST = 10 if IS_MENDED else 1


def serve(connection: socket.socket) -> None:
    while request := connection.recv(1):
        time.sleep(LATENCY_S)
        connection.sendall(request)


wait_for_turn()
model = build_frozen_model()
batch = build_batch(4096)
client, server = socket.socketpair()
threading.Thread(target=serve, args=(server,), daemon=True).start()


def step(index: int) -> None:
    if index % BATCHES_A_REQUEST == 0:
        client.sendall(b"?")
        client.recv(1)  # planted: remote_features
    model(batch)


measure(step, 90, torch.cuda.synchronize)
