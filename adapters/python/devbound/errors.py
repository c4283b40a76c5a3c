"""One exception class for each status of the C interface."""


class Error(Exception):
    """Any failure that devbound reports. `status` is its number in the C interface."""

    status = -1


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


_BY_STATUS = {kind.status: kind for kind in Error.__subclasses__()}
# The library's advice is in the words of the C interface.
_OUR_WORDS = {
    "DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2": "allow_sizes_below_2=True",
    "DEVBOUND_LOAD_SHARED_STATE": 'state="shared"',
    "DEVBOUND_LOAD_SEPARATE_STATE": 'state="separate"',
    "or load one method": "or name one with method=",
    "in the load options": "with load's declarations=",
    "it is read-only; pass a mutable slice": "it is read-only or shares memory with another input; pass a copy",
}


def _for_status(status: int, message: str) -> Error:
    for theirs, ours in _OUR_WORDS.items():
        message = message.replace(theirs, ours)
    # A host's copy of the library may be newer than this package, and have more statuses.
    error = _BY_STATUS.get(status, Error)(message)
    error.status = status
    return error
