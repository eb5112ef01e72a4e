"""The error types. Each takes one message, which is how a DataLoader rebuilds them."""


class AugdError(Exception):
    """The base class of every error that augd raises.

    An error in a DataLoader worker keeps its type when it reaches your training loop.

    Examples:
        >>> try:
        ...     augd.Pipeline([augd.Flip()], axes="HW")
        ... except augd.AugdError as error:
        ...     print(type(error).__name__)
        InvalidInput
    """

    __module__ = "augd"


class InvalidInput(AugdError, ValueError):
    """An argument, a sample or a pipeline file is wrong. It is also a `ValueError`.

    It is raised as early as the mistake can be known, which is often when the transform or pipeline is built.

    Examples:
        >>> augd.Pipeline([augd.Flip()], axes="YX")(np.zeros((3, 8, 8)))
        Traceback (most recent call last):
        augd.InvalidInput: the sample has shape (3, 8, 8), which does not match axes='YX'...
    """

    __module__ = "augd"


class LimitExceeded(AugdError):
    """A sample or a request is too large for one of augd's limits.

    If the limit is a setting of the server, the message names the flag that raises it.

    Examples:
        >>> augd.Pipeline([augd.Flip()], axes="CYX")(np.zeros((100_000, 8, 8), np.uint8))
        Traceback (most recent call last):
        augd.LimitExceeded: the sample has 100000 channels, and the limit is 65536...
    """

    __module__ = "augd"


class ServerUnavailable(AugdError, ConnectionError):
    """No server answered within `timeout`, or the server is of another release. It is also a `ConnectionError`.

    Examples:
        >>> augd.status("ipc://missing.sock")
        Traceback (most recent call last):
        augd.ServerUnavailable: no server is running at ...
    """

    __module__ = "augd"


class DeviceError(AugdError):
    """No device works, or the only device failed on this request, as when a GPU that you asked for is full.

    `augd doctor` tests each device, and says how to fix what fails.

    Examples:
        >>> aug = augd.Pipeline([augd.Rotate(30)], axes="YX")
        >>> try:
        ...     result = aug(np.ones((8, 8), np.float32))
        ... except augd.DeviceError as error:
        ...     raise SystemExit(f"{error}. Run `augd doctor`.")
        >>> result.shape
        (8, 8)
    """

    __module__ = "augd"


BY_NAME: dict[str, type[AugdError]] = {
    kind.__name__: kind for kind in (AugdError, InvalidInput, LimitExceeded, ServerUnavailable, DeviceError)
}
