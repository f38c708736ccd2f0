"""The settings that shape and scale one of the model's inputs."""

from dataclasses import dataclass, fields, replace
from typing import Self

from mcdcli.settings import Settings


@dataclass(frozen=True)
class InputOptions:
    """Each is the setting of its name. Of several inputs, each gets only those that are meant for it."""

    pixels: str | None = None
    input_mean: tuple[float, ...] = ()
    input_std: tuple[float, ...] = ()
    layout: str | None = None
    size: tuple[int, int] | None = None
    channels: int | None = None
    bands: tuple[int, ...] = ()
    bgr: bool = False

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(**{each.name: getattr(settings, each.name) for each in fields(cls)})

    @property
    def scales_levels(self) -> bool:
        return self.pixels not in (None, "raw")

    def unscaled(self, pixels: str | None = None) -> Self:
        return replace(self, pixels=pixels, input_mean=(), input_std=())
