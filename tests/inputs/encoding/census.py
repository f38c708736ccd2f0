"""A made-up census with categories and gaps, and models of it in every format."""

import warnings
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch import nn

import mcdcli

JOBS, SEXES = ["clerk", "cook", "farmer", "nurse"], ["Female", "Male"]
CATEGORIES = {"job": JOBS, "sex": SEXES}
BOUND = {"input": ["x_cat=job,sex", "x_cont=age,hours-per-week"], "categories": CATEGORIES}
FORMATS = ["onnx", "traced", "scripted", "pt2"]


def census(count=60, gaps=False, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"id": [f"P{at}" for at in range(count)], "sex": random.choice(SEXES, count)})
    table["hours-per-week"], table["age"] = random.normal(size=(2, count)).round(3)
    table["job"] = random.choice(JOBS, count)
    risk = table["age"] + (table["job"] == "cook") + random.normal(0, 0.5, count)
    table["label"] = np.where(risk > 0.3, "high", "low")
    if gaps:
        table.loc[1::7, "job"], table.loc[2::9, "age"] = None, np.nan
    return table


def tensors_of(table):
    codes = np.column_stack([table["job"].map(JOBS.index), table["sex"].map(SEXES.index)])
    return torch.tensor(codes), torch.tensor(table[["age", "hours-per-week"]].to_numpy(np.float32))


class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.job, self.sex = nn.Embedding(len(JOBS), 3), nn.Embedding(len(SEXES), 2)
        self.early, self.late = nn.Dropout(0.2), nn.Dropout(0.3)
        self.hidden, self.out = nn.Linear(7, 16), nn.Linear(16, 2)

    def forward(self, x_cat, x_cont):
        looked_up = self.early(torch.cat([self.job(x_cat[:, 0]), self.sex(x_cat[:, 1])], 1))
        return self.out(self.late(self.hidden(torch.cat([looked_up, x_cont], 1)).relu())).softmax(1)


def seeded(make, *arguments):
    torch.manual_seed(0)
    return make(*arguments).eval()


def saved(network, examples, format, folder, names=None, free_length=False):
    """`examples` is a tuple. ONNX is exported in training mode, which keeps the dropout."""
    path = folder / {"onnx": "m.onnx", "pt2": "m.pt2"}.get(format, f"{format}.pt")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if format == "onnx":
            axes = {0: "batch", 1: "length"} if free_length else {0: "batch"}
            mode = torch.onnx.TrainingMode.TRAINING
            options = {"input_names": names, "dynamic_axes": dict.fromkeys(names, axes), "training": mode}
            torch.onnx.export(network, examples, path, dynamo=False, do_constant_folding=False, **options)
        elif format == "pt2":
            axes = dict.fromkeys(range(1 + free_length), torch.export.Dim.AUTO)
            torch.export.save(
                torch.export.export(network, examples, dynamic_shapes=[axes] * len(examples)), path
            )
        else:
            (torch.jit.trace(network, examples) if format == "traced" else torch.jit.script(network)).save(
                path
            )
    network.eval()
    return path


def pipeline(table, path, encoder=None, imputes=True):
    """Fitted on a data frame, and exported as skl2onnx's guide does it."""
    from skl2onnx import to_onnx
    from sklearn.compose import ColumnTransformer
    from sklearn.impute import SimpleImputer
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    x = frame_for_pipeline(table) if imputes else table.drop(columns=["id", "label"])
    words = [SimpleImputer(missing_values="", strategy="most_frequent")] * imputes
    words.append(encoder or OneHotEncoder(handle_unknown="ignore", sparse_output=False))
    numbers = make_pipeline(*[SimpleImputer()] * imputes, StandardScaler())
    columns = [
        ("numbers", numbers, ["age", "hours-per-week"]),
        ("words", make_pipeline(*words), ["job", "sex"]),
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fitted = make_pipeline(ColumnTransformer(columns), MLPClassifier((16,), max_iter=60, random_state=0))
        fitted.fit(x, table["label"])
        path.write_bytes(to_onnx(fitted, frame_for_pipeline(table)[:1]).SerializeToString())
    return fitted


def frame_for_pipeline(table):
    types = {"job": object, "sex": object, "age": "float32", "hours-per-week": "float32"}
    return table.drop(columns=["id", "label"]).fillna({"job": ""}).astype(types)


def scored(model, inputs, **settings):
    """A data frame of the rows. Warnings are tested apart."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mcdcli.McdcliWarning)
        return mcdcli.score(model, inputs, **settings).to_pandas()


def without_dropout(model, inputs, **settings):
    """At this rate no unit of a small model is ever dropped, which mcdcli would refuse."""
    with mock.patch("mcdcli.sampling.sampler.check_members"):
        return scored(model, inputs, dropout=1e-6, passes=2, **settings)
