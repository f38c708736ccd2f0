"""Why an export is refused."""

BY_HAND = "Export it to ONNX yourself, and name that file."


class RefusalError(Exception):
    """With the cause and the remedy."""


def refuse_untrained(names: list[str]) -> None:
    if names:
        raise RefusalError(
            f"its weights hold no {first_of(sorted(names))} of the size that config.json describes, so those "
            "would be random. Save the trained classifier whole."
        )


def first_of(names: list[str]) -> str:
    return f"{names[0]} and {len(names) - 1} more" if names[1:] else names[0]
