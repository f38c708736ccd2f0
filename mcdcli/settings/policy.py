"""What a policy file holds beside ordinary settings."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Policy:
    model_hashes: tuple[str, ...]  # the model's, then each further member's
    mask_version: int
    temperature: float = 1.0
    interval_scale: float | None = None  # conformal: `lower` and `upper` lie this many √total from the mean
    novelty_file: Path | None = None
    novelty_limit: float | None = None  # refer as `novel` above this
    calibration_items: int = 0  # how many items calibration saw,
    calibration_referred: int = 0  # and how many of them this rule refers
