"""Turn the error for one missing flag into an error for all that a run lacks."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from mcdcli.errors import McdcliError, MissingFlagError, NoDropoutError
from mcdcli.inputs.kinds import IMAGES, input_kind
from mcdcli.inputs.source import Input
from mcdcli.settings import Settings

_OF_PICTURES = ("--pixels", "--size", "--resize")
_OF_OUTPUT = ("--task", "--output-kind")
_NO_DROPOUT = (
    "It has no dropout that reaches its output, so every pass would agree and look certain. Export it with its "
    "dropout, or insert some before its last layer with --dropout."
)


@contextmanager
def listing_missing_flags(model: Path, inputs: Sequence[Input], settings: Settings) -> Iterator[None]:
    """Let an error for a missing flag name all the others too."""
    try:
        yield
    except MissingFlagError as error:
        with suppress(McdcliError):  # the first error stands
            _complete(error, model, inputs, settings)
        raise


def _complete(error: MissingFlagError, model: Path, inputs: Sequence[Input], settings: Settings) -> None:
    from mcdcli.inputs.encoding.pixels import PIXELS_REQUIRED, SIZE_REQUIRED, make_image_encoder
    from mcdcli.inspection.advice import for_texts
    from mcdcli.inspection.examination import examine

    found = examine(model, settings)
    wanted = {*_OF_OUTPUT, "--dropout"} if isinstance(error, NoDropoutError) else {*_OF_OUTPUT}
    of_texts = for_texts(found.specs, found.settings)
    examples = {}
    if found.picture and input_kind(inputs, settings) is IMAGES:
        wanted.update(_OF_PICTURES)
        if found.trial:
            tried = replace(found.picture, shape=found.trial.plan.shapes[found.specs.index(found.picture)])
            encoder = make_image_encoder(tried, replace(found.settings, pixels="raw", input_mean=()))
            examples["--pixels"] = "imagenet" if encoder.channels == 3 else "unit"
            examples["--size"] = "{}x{}".format(*encoder.size)
    fuller = {"--dropout": _NO_DROPOUT, "--pixels": PIXELS_REQUIRED, "--size": SIZE_REQUIRED}
    flags, paragraphs = {}, []
    for spelled, words in found.missing.items():
        flag, *value = shlex.split(spelled)
        if flag in wanted or spelled in of_texts:
            flags[flag] = examples.get(flag, value[0])
            paragraphs.append(fuller.get(flag, words))
    needed = [flag for flag in flags if flag != "--resize"]
    if needed and flags.keys() != {"--dropout"}:  # that error says it all already
        ending = "The values here are only examples, so put in those of training:"
        error.restate("\n\n".join([f"{model} needs {', '.join(needed)}.", *paragraphs, ending]), flags)
