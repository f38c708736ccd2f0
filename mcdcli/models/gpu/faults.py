"""Why a model does not run on a device."""

import re

from mcdcli.errors import McdcliError
from mcdcli.models.calls import last_line

QUANTISED = "its quantised layers are made for the CPU"


class UnsupportedError(McdcliError):
    """A graph holds something that the torch engine lacks."""

    def __init__(self, what: str) -> None:
        self.what = what
        super().__init__(f"the torch engine lacks {what}")

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return UnsupportedError, (self.what,)


class DeviceError(McdcliError):
    """Neither the model's file nor the items are at fault."""

    def __init__(self, device: str, cause: str, remedy: str = "") -> None:
        self.device, self.cause, self.remedy = device, cause, remedy
        advice = f"{remedy}, or use" if remedy else "Use"
        place, flag = ("torch", "--engine auto") if device == "cpu" else (device, "--device cpu")
        super().__init__(f"The model cannot run on {place} here ({cause}). {advice} {flag}.")

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return DeviceError, (self.device, self.cause, self.remedy)

    @property
    def note(self) -> str:
        """For a run that went on without the device."""
        remedy = f" {self.remedy}." if self.remedy else ""
        return f"The model ran on the CPU, as it cannot run on {self.device} here ({self.cause}).{remedy}"


def as_device_error(error: Exception, device: str) -> DeviceError:
    """In the runtime's own words, since those around them blame the export or the items' shape."""
    if isinstance(error, DeviceError):
        return error
    if isinstance(error, MemoryError):
        return DeviceError(device, "the device has too little free memory")
    while isinstance(error, McdcliError) and isinstance(error.__cause__, Exception):
        error = error.__cause__
    # torch follows an error of CUDA's with lines of advice for debugging.
    of_cuda = re.search(r"(?m)^(\w+: )?CUDA error: .*", str(error))
    return DeviceError(device, last_line(of_cuda[0] if of_cuda else error))
