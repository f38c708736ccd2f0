"""Read the tensors of a network's weights."""

from typing import Any

from safetensors.torch import load_file

from mcdcli.models.hub.refusals import RefusalError

_MOST_BYTES = 2**31 - 2**25  # of one protobuf message


def read_tensors(files: list[str]) -> dict[str, Any]:
    try:
        tensors = {name: each for file in files for name, each in load_file(file).items()}
    except Exception as error:
        raise RefusalError(
            f"its weights are truncated or damaged ({error}). Copy or download them again."
        ) from error
    if 4 * sum(each.numel() for each in tensors.values()) > _MOST_BYTES:
        raise RefusalError("it is over 2 GB as float32, the most that ONNX holds. Use a .pt2 export.")
    return tensors
