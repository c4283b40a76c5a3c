"""Runs compiled PyTorch models (.pte, .pt2) on the GPU that you name. Importing it does not start CUDA."""

from importlib.metadata import version as _version

from ._call import PendingCall as PendingCall
from ._device import MemoryStats as MemoryStats
from ._device import device_count as device_count
from ._device import memory_stats as memory_stats
from ._device import set_memory_limit as set_memory_limit
from ._device import trim as trim
from ._dlpack import DeviceArray as DeviceArray
from ._dlpack import empty as empty
from ._export import export as export
from ._export.example import Example as Example
from ._generation import Generation as Generation
from ._generation import Generator as Generator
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
from ._recipes import export_pretrained as export_pretrained
from .errors import *  # noqa: F403

__version__ = _version("devbound")
