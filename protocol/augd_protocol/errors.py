"""The error types. Each takes one message, which is how a DataLoader rebuilds them."""


class AugdError(Exception):
    """Base of every error that augd raises."""

    __module__ = "augd"


class InvalidInput(AugdError, ValueError):
    """An argument, a sample or a message is wrong."""

    __module__ = "augd"


class LimitExceeded(AugdError):
    """A request is past one of the server's limits. The message names the flag that raises it."""

    __module__ = "augd"


class ServerUnavailable(AugdError, ConnectionError):
    """No server answered in time."""

    __module__ = "augd"


class DeviceError(AugdError):
    """No device works, or the device failed on this request."""

    __module__ = "augd"


BY_NAME: dict[str, type[AugdError]] = {
    kind.__name__: kind for kind in (AugdError, InvalidInput, LimitExceeded, ServerUnavailable, DeviceError)
}
