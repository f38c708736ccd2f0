"""The counts of runs that were cut short, whose alarms the next run raises in their place."""

import zlib
from dataclasses import replace

from mcdcli.scoring.incremental.ledger import Ledger, reading_state
from mcdcli.scoring.tally import Tally, counted
from mcdcli.settings import Settings


class CarriedCounts:
    """Each row counts once towards drift, and at least once towards the warnings and the exit status."""

    def __init__(self, ledger: Ledger, tally: Tally, settings: Settings) -> None:
        """Add to the tally what a killed run committed."""
        self._facts, self._tally = ledger.facts, tally
        self._usual = zlib.crc32(repr(settings.policy and settings.policy.usual).encode())
        with reading_state():
            unwatched, untold = self._facts.unwatched, self._facts.untold
            self._untold = Tally.of_counts(untold) if untold else Tally()
            if unwatched and unwatched["usual"] == self._usual:
                tally.add(Tally.of_counts(unwatched["counts"]))
            elif unwatched:  # counted against another policy's quartiles
                self._untold.add(replace(Tally.of_counts(unwatched["counts"]), outside=0))
                self._facts.unwatched, self._facts.untold = None, self._untold.counts()
        if items := tally.items + self._untold.items:
            tally.notes.append(f"The counts include {counted(items, 'item')} from a run that was cut short.")

    def save(self) -> None:
        """Store the counts so far, to be committed with their rows."""
        self._facts.unwatched = {"usual": self._usual, "counts": self._tally.counts()}

    def mark_watched(self) -> None:
        """Note that the drift test has seen the counts, whose warnings are still to be given."""
        self._tally.add(self._untold)
        self._facts.unwatched, self._facts.untold = None, replace(self._tally, outside=0).counts()

    def mark_told(self) -> None:
        self._facts.untold = None
