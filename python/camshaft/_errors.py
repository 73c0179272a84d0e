"""The one exception type. The extension raises it too."""

import enum


class Code(enum.IntEnum):
    """Why an operation failed. The numbers are those of TensorFlow's and gRPC's status codes."""

    Ok = 0
    Cancelled = 1
    Unknown = 2
    InvalidArgument = 3
    DeadlineExceeded = 4
    NotFound = 5
    AlreadyExists = 6
    PermissionDenied = 7
    ResourceExhausted = 8
    FailedPrecondition = 9
    Aborted = 10
    OutOfRange = 11
    Unimplemented = 12
    Internal = 13
    Unavailable = 14
    DataLoss = 15
    Unauthenticated = 16

    def __str__(self) -> str:
        return self.name


class Error(RuntimeError):
    """Every failure of Camshaft's."""

    __module__ = "camshaft"

    def __init__(self, code: int, message: str) -> None:
        super().__init__(code, message)
        self.code = Code(code)
        self.message = message

    def __str__(self) -> str:
        return self.message
