"""One exception class for each status of the C interface."""


class Error(Exception):
    """Any failure that devbound reports. `status` is its number in the C interface."""

    status = -1
    # The message without the function's name.
    _reason = ""


class InvalidArgumentError(Error, ValueError):
    status = 1


class NoDriverError(Error):
    status = 2


class NoSuchDeviceError(Error):
    status = 3


class NotInitializedError(Error):
    status = 4


class WrongDeviceError(Error, ValueError):
    status = 5


class InvalidHandleError(Error):
    status = 6


class InvalidPointerError(Error):
    status = 7


class TensorMismatchError(Error, ValueError):
    status = 8


class OutOfMemoryError(Error, MemoryError):
    status = 9


class NotFoundError(Error):
    status = 10


class InvalidFileError(Error):
    status = 11


class UnsupportedError(Error):
    status = 12


class WrongArchitectureError(Error):
    status = 13


class CaptureError(Error):
    status = 14


class TimedOutError(Error, TimeoutError):
    status = 15


class FaultError(Error):
    status = 16


class ContextResetError(Error):
    status = 17


class ForkedError(Error):
    status = 18


class ModelError(Error):
    status = 19


class DriverError(Error):
    status = 20


class InternalError(Error):
    status = 21


class OutOfResourcesError(Error):
    status = 22


class BadIndexError(Error, IndexError):
    status = 23


class StateSpoiledError(Error):
    status = 24


class ExportError(RuntimeError):
    """A model that `export` cannot compile, or whose package differs from eager PyTorch."""
