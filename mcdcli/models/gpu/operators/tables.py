"""What scikit-learn's pipelines put before an MLP."""

import math

import torch
from torch import Tensor

from mcdcli.models.gpu.operators.operator import Operator


def imputer(
    x: Tensor, fillers: Tensor, replaced_value_float: float = 0.0, replaced_value_int64: int = 0
) -> Tensor:
    is_missing = x.isnan() if math.isnan(replaced_value_float) else x == replaced_value_float
    return torch.where(is_missing, fillers, x)


OPERATORS = {
    "ai.onnx.ml.Imputer": Operator(imputer, stored=("imputed_value_floats",)),
    "ai.onnx.ml.Scaler": Operator(
        lambda x, offset, scale: ((x - offset) * scale).float(), stored=("offset", "scale")
    ),
}
