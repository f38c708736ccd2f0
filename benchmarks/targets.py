"""A measured ratio beside its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    work: str
    ratios: list[float]  # from ONNX and from TorchScript, where both apply
    least: float | None = None
    most: float | None = None

    def row(self) -> str:
        """A line of a Markdown table."""
        target, met = "", ""
        if self.least is not None:
            target, met = f"at least {self.least}", "met" if min(self.ratios) >= self.least else "**missed**"
        if self.most is not None:
            target, met = f"at most {self.most}", "met" if max(self.ratios) <= self.most else "**missed**"
        return f"| {self.work} | {' / '.join(f'{each:.2f}' for each in self.ratios)} | {target} | {met} |"
