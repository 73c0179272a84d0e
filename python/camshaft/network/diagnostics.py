"""Loggers and error recorders. A failure goes to the recorder, or else to the logger, and is then raised."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from camshaft._errors import Code, Error
from camshaft.network.enums import ErrorCodeTRT, NamedEnum

Self = TypeVar("Self")


class ILogger:
    """Subclass it and define `log`, which any thread may call."""

    class Severity(NamedEnum):
        INTERNAL_ERROR = 0
        ERROR = 1
        WARNING = 2
        INFO = 3
        VERBOSE = 4

    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = tuple(Severity)

    def log(self, severity: Severity, msg: str) -> None:
        raise NotImplementedError


class Logger(ILogger):
    """Writes to standard error."""

    def __init__(self, min_severity: ILogger.Severity = ILogger.Severity.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: ILogger.Severity, msg: str) -> None:
        if severity <= self.min_severity:
            sys.stderr.write(f"camshaft {self.Severity(severity).name.lower()}: {msg}\n")


def log_function(logger: ILogger) -> Callable[[int, str], None]:
    return lambda severity, message: logger.log(ILogger.Severity(severity), message)


class IErrorRecorder:
    """Keeps the first `CAPACITY` errors. Subclasses may replace any method."""

    CAPACITY = 256

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._errors: list[tuple[ErrorCodeTRT, str]] = []
        self._has_overflowed = False

    def report_error(self, code: ErrorCodeTRT, desc: str) -> bool:
        """Returns whether to stop, which Camshaft does in any case."""
        with self._lock:
            if len(self._errors) < self.CAPACITY:
                self._errors.append((code, desc))
            else:
                self._has_overflowed = True
        return True

    def num_errors(self) -> int:
        return len(self._errors)

    def get_error_code(self, index: int) -> ErrorCodeTRT:
        return self._errors[index][0]

    def get_error_desc(self, index: int) -> str:
        return self._errors[index][1]

    def has_overflowed(self) -> bool:
        return self._has_overflowed

    def clear(self) -> None:
        with self._lock:
            self._errors.clear()
            self._has_overflowed = False


_RECORDED_AS = {
    Code.InvalidArgument: ErrorCodeTRT.INVALID_ARGUMENT,
    Code.NotFound: ErrorCodeTRT.INVALID_ARGUMENT,
    Code.AlreadyExists: ErrorCodeTRT.INVALID_ARGUMENT,
    Code.OutOfRange: ErrorCodeTRT.INVALID_ARGUMENT,
    Code.ResourceExhausted: ErrorCodeTRT.FAILED_ALLOCATION,
    Code.FailedPrecondition: ErrorCodeTRT.INVALID_STATE,
    Code.Unimplemented: ErrorCodeTRT.UNSUPPORTED_STATE,
    Code.DataLoss: ErrorCodeTRT.FAILED_INITIALIZATION,
    Code.Unavailable: ErrorCodeTRT.FAILED_INITIALIZATION,
    Code.Internal: ErrorCodeTRT.INTERNAL_ERROR,
}


def reported(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: "Reporter", *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except Error as error:
            # Calls nest, and only the innermost reports.
            if not getattr(error, "_is_reported", False):
                vars(error)["_is_reported"] = True
                self._report(error)
            raise

    return call


class Reporter:
    """Reports the errors that pass through the public methods and properties of its subclasses."""

    logger: ILogger
    error_recorder: IErrorRecorder | None = None

    def __init_subclass__(cls) -> None:
        for name, member in list(vars(cls).items()):
            if name.startswith("_"):
                continue
            if isinstance(member, property) and member.fget:
                setattr(cls, name, property(reported(member.fget), reported(member.fset) if member.fset else None))
            elif callable(member) and not isinstance(member, (type, staticmethod)):
                setattr(cls, name, reported(member))

    def _inherit_reporting(self, parent: "Reporter") -> None:
        self.logger = parent.logger
        self.error_recorder = parent.error_recorder

    def _report(self, error: Error) -> None:
        if self.error_recorder is None:
            self.logger.log(ILogger.Severity.ERROR, error.message)
        else:
            self.error_recorder.report_error(
                _RECORDED_AS.get(error.code, ErrorCodeTRT.UNSPECIFIED_ERROR), error.message
            )

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Objects are freed with their last reference."""


class Settable(Reporter):
    """Warns when an attribute is set that its class does not have, such as one of TensorRT's that is left out."""

    def __setattr__(self, name: str, value: Any) -> None:
        is_declared = any(name in inspect.get_annotations(cls) for cls in type(self).__mro__)
        if not (name.startswith("_") or hasattr(self, name) or is_declared):
            self.logger.log(ILogger.Severity.WARNING, f"{type(self).__name__} has no setting {name!r}: it is ignored")
        super().__setattr__(name, value)
