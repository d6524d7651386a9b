"""vitric's exceptions. A wrong argument raises Python's own `TypeError` or `ValueError` instead."""


class Error(Exception):
    """The base of vitric's exceptions."""


class FileError(Error, OSError):
    """A file cannot be read or written, or does not hold what it should."""


class DeviceError(Error):
    """The device is absent, out of memory or lost."""


class InvalidError(Error):
    """The graph breaks a rule of its format."""


class UnsupportedError(Error):
    """The model is valid, but needs something that vitric or the device lacks."""


class UnpredictableError(Error):
    """A REQUIRE of the TOSA specification failed, so no result is right."""
