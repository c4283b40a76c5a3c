"""Checks the NVTX ranges that a profiler is given: nvtx_ranges.py printer|cupti"""

import ctypes
import importlib
import os
import subprocess
import sys
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

import devbound
from harness import STAGE
from support import GPU, Fixture

MODEL = Fixture("et16-mlp")
KIND_MARKER, FLAG_START, FLUSH_FORCED = 12, 2, 1


def expected_events(name: str, calls: int) -> list[str]:
    return [f"push devbound load {name}", "pop"] + [f"push devbound execute {name}", "pop"] * calls


def events_printed_with(injected: Path) -> list[str]:
    environment = os.environ | {"NVTX_INJECTION64_PATH": str(injected)}
    printed = subprocess.check_output([STAGE / "bin/run_model", MODEL.path.parent], env=environment, text=True)
    return [line for line in printed.splitlines() if line.startswith(("push", "pop"))]


def check_with_printer() -> None:
    events = events_printed_with(STAGE / "lib/libnvtx_printer.so")
    assert events == expected_events(str(MODEL.path), calls=6), events
    # A library that is missing, or is no profiler, costs the ranges and nothing else.
    assert events_printed_with(STAGE / "lib/missing.so") == events_printed_with(Path("libm.so.6")) == []


class Marker(ctypes.Structure):
    """CUpti_ActivityMarker2"""

    _fields_ = (
        ("kind", c_uint32),
        ("flags", c_uint32),
        ("timestamp", c_uint64),
        ("identities", c_uint32 * 6),
        ("name", c_char_p),
    )


class Cupti:
    """Collects NVTX ranges through CUPTI's activity interface."""

    def __init__(self) -> None:
        folders = importlib.import_module("nvidia").__path__
        path = str(max(path for folder in folders for path in Path(folder).glob("*/lib/libcupti.so*")))
        os.environ["NVTX_INJECTION64_PATH"] = path
        self.library = ctypes.CDLL(path)
        self.buffers: list[ctypes.Array[c_uint64]] = []
        self.events: list[tuple[int, str]] = []
        self.callbacks = (
            CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))(self.lend_buffer),
            CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)(self.read_buffer),
        )
        self.call("cuptiActivityRegisterCallbacks", *self.callbacks)
        self.call("cuptiActivityEnable", KIND_MARKER)

    def call(self, name: str, *arguments: object) -> None:
        status = getattr(self.library, name)(*arguments)
        assert status == 0, f"{name} gave the status {status}"

    def lend_buffer(self, address: list[int], size: list[int], most_records: list[int]) -> None:
        buffer = (c_uint64 * (1 << 17))()
        self.buffers.append(buffer)
        address[0], size[0], most_records[0] = ctypes.addressof(buffer), ctypes.sizeof(buffer), 0

    def read_buffer(self, _context: int, _stream: int, address: int, _size: int, filled: int) -> None:
        record = POINTER(Marker)()
        while self.library.cuptiActivityGetNextRecord(c_void_p(address), c_size_t(filled), byref(record)) == 0:
            if (marker := record.contents).kind == KIND_MARKER:
                event = f"push {marker.name.decode()}" if marker.flags & FLAG_START else "pop"
                self.events.append((marker.timestamp, event))

    def finish(self) -> list[str]:
        self.call("cuptiActivityDisable", KIND_MARKER)
        self.call("cuptiActivityFlushAll", FLUSH_FORCED)
        return [event for _, event in sorted(self.events, key=lambda timed: timed[0])]


def check_with_cupti() -> None:
    cupti = Cupti()
    with devbound.load(MODEL.path, GPU, method="forward", precision="strict") as model:
        MODEL.check(model)
        events = cupti.finish()
    assert events == expected_events(f"{MODEL.path}, method forward", calls=len(MODEL.inputs)), events


if __name__ == "__main__":
    {"printer": check_with_printer, "cupti": check_with_cupti}[sys.argv[1]]()
