"""How a call fails."""

from enum import IntEnum


class Status(IntEnum):
    """The error codes that have one number in HIP and in CUDA's driver. They are named as in HIP, less `hipError`."""

    Success = 0
    InvalidValue = 1
    OutOfMemory = 2
    NoDevice = 100
    InvalidDevice = 101
    InvalidImage = 200
    InvalidContext = 201
    NoBinaryForGpu = 209
    UnsupportedLimit = 215
    FileNotFound = 301
    OperatingSystem = 304
    InvalidHandle = 400
    IllegalState = 401
    NotFound = 500
    NotReady = 600
    IllegalAddress = 700
    LaunchOutOfResources = 701
    ContextIsDestroyed = 709
    Assert = 710
    HostMemoryAlreadyRegistered = 712
    HostMemoryNotRegistered = 713
    LaunchFailure = 719
    CooperativeLaunchTooLarge = 720
    NotSupported = 801
    StreamCaptureUnsupported = 900
    StreamCaptureInvalidated = 901
    StreamCaptureMerge = 902
    StreamCaptureUnmatched = 903
    StreamCaptureUnjoined = 904
    StreamCaptureIsolation = 905
    StreamCaptureImplicit = 906
    CapturedEvent = 907
    StreamCaptureWrongThread = 908
    GraphExecUpdateFailure = 910
    Unknown = 999


class Refusal(Exception):
    """Ends a call with this status. A reason, if there is one, goes to stderr."""

    def __init__(self, status: int, reason: str = "") -> None:
        super().__init__(reason)
        self.status = status


def require(condition: object, status: int = Status.InvalidValue) -> None:
    if not condition:
        raise Refusal(status)


class Unfit(Refusal):
    """A launch that a GPU would refuse too, and as silently. Only the report says why."""

    def __init__(self, status: int, why: str) -> None:
        super().__init__(status)
        self.why = why
