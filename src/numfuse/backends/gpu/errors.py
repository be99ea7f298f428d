"""What goes wrong with a device."""


class DeviceError(RuntimeError):
    """A device is missing, or its driver has failed."""
