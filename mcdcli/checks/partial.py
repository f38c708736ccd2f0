"""Items of which the model saw only a part. Reading finds them, so no policy holds limits for this."""

from mcdcli.inputs.findings import CUT, FRAMES, UNKNOWN_WORDS

_ALARMS = {
    CUT: "are texts that were cut, and so are referred. Split them; or, if the part that the model reads is "
    "enough, name its length with --max-tokens.",
    UNKNOWN_WORDS: "are texts mostly of words that the model does not know. Check their language, --encoding, "
    "and that the model is the right one.",
    FRAMES: "have further frames or pages, which the model does not see. Save each as a file of its own; or, "
    "if the pages are channels, name them with --bands.",
}


class Partial:
    name = "partial"
    advice = (
        "The model saw only part of this item, and the rest may change the answer.",
        "Open the whole text or file, and judge it yourself.",
    )

    @staticmethod
    def alarm(subject: str) -> str:
        return _ALARMS[subject]
