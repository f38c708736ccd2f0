"""Several labels, each a decision of its own."""

from itertools import compress

from mcdcli.tasks.task import Task


class Multilabel(Task):
    name = "multilabel"
    separate_outputs = True
    lists_classes = True
    has_cutoff = True

    @property
    def has_several_outputs(self) -> bool:
        return True

    def parse_prediction(self, prediction: str) -> list[int]:
        present = [int(f";{name};" in f";{prediction};") for name in self.names]
        return present if ";".join(compress(self.names, present)) == prediction else [-1] * len(self.names)
