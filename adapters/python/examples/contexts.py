"""Lets a worker show that it has touched no GPU but its own."""

import ctypes
import os

import devbound


def gpus_with_a_context() -> list[int]:
    """Where this process has a primary context, and so takes up memory, by the driver's own account."""
    driver = ctypes.CDLL(os.environ.get("DEVBOUND_DRIVER") or "libcuda.so.1")

    def has_context(gpu: int) -> bool:
        flags, is_active = ctypes.c_int(), ctypes.c_int()
        if status := driver.cuDevicePrimaryCtxGetState(gpu, ctypes.byref(flags), ctypes.byref(is_active)):
            raise RuntimeError(f"cuDevicePrimaryCtxGetState gave the status {status} for GPU {gpu}")
        return bool(is_active.value)

    return list(filter(has_context, range(devbound.device_count())))
