"""Runs compiled PyTorch models (.pte, .pt2) on the GPU that you name. Importing it does not start CUDA."""

from ._call import PendingCall as PendingCall
from ._device import MemoryStats as MemoryStats
from ._device import device_count as device_count
from ._device import memory_stats as memory_stats
from ._device import trim as trim
from ._dlpack import DeviceArray as DeviceArray
from ._library import SIMULATOR as SIMULATOR
from ._library import forward_logs as forward_logs
from ._method import KernelProofs as KernelProofs
from ._method import Method as Method
from ._method import Statistics as Statistics
from ._method import TensorInfo as TensorInfo
from ._model import Model as Model
from ._model import Weight as Weight
from ._model import load as load
from ._pools import share_pool_with_cupy as share_pool_with_cupy
from ._pools import share_pool_with_torch as share_pool_with_torch
from .errors import *  # noqa: F403
