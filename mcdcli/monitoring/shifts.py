"""The ways in which items can come to differ from calibration's, each as a share that may rise."""

from dataclasses import dataclass

from mcdcli.monitoring.cusum import Cusum, cusum_for
from mcdcli.scoring.tally import Tally
from mcdcli.settings import Settings

REFERRED, LET_THROUGH = "referred", "let through"
_OF_REFERRALS, _OF_INPUTS = (1.5, 3, 20), (3, 20)  # factors on the odds: slight, marked and gross changes


@dataclass(frozen=True)
class Shift:
    subject: str  # REFERRED, LET_THROUGH, or a quantity with the side that it lies on
    usual: tuple[int, int]  # hits and items, in calibration
    seen: tuple[int, int]  # and in this run
    watched: int  # how many of its kind there are

    def cusums(self, items_a_case: float) -> list[Cusum]:
        """Return a test for each size of change. A case's items may be all alike, so together they weigh as one."""
        hits, items = (count / items_a_case for count in self.usual)
        factors = _OF_REFERRALS if self.subject in (REFERRED, LET_THROUGH) else _OF_INPUTS
        return [cusum_for(hits, items, factor, self.watched) for factor in factors]

    def in_words(self, hits: int, items: int, which: str) -> str:
        usual, known = self.usual
        if self.subject == LET_THROUGH:
            hits, usual = items - hits, known - usual
        what = "were referred" if self.subject in (REFERRED, LET_THROUGH) else f"had {self.subject}"
        return (
            f"{hits / items:.1%} of {which.format(items)} {what}, against {usual / known:.1%} of {known:,} in "
            "calibration"
        )


def shifts_of(settings: Settings, tally: Tally) -> list[Shift]:
    """Return the shares to watch. Items that could not be scored do not count, and neither do spot checks."""
    policy, found = settings.policy, []
    if policy is None or not tally.scored:
        return []
    has_other_rule = policy.open_ended == "threshold" and settings.origin("threshold") == "flag"
    if (known := policy.calibration_items - policy.calibration_unscored) and not has_other_rule:
        usual, referred = (
            policy.calibration_referred - policy.calibration_unscored,
            tally.referred - tally.failed,
        )
        found.append(Shift(REFERRED, (usual, known), (referred, tally.scored), 1))
        found.append(Shift(LET_THROUGH, (known - usual, known), (tally.scored - referred, tally.scored), 1))
    counts = tally.outside.tolist() if policy.usual else []
    quantities = {row["name"]: (row, seen) for row, seen in zip(policy.usual, counts, strict=True)}
    for name, (row, seen) in quantities.items():
        for at, side in enumerate(("below", "above")):
            subject = f"{name} {side} {row['quartiles'][at]:.4g}"
            found.append(
                Shift(subject, (row["outside"][at], row["items"]), (seen[at], seen[2]), 2 * len(quantities))
            )
    return found
