"""Small table models, and items whose labels follow another rule than the model learnt."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd

import mcdcli
from tests.labelled_study import FEATURES, make_study

SETTINGS = {
    "binary": 'task = "binary"\nclasses = ["well", "ill"]\n',
    "multiclass": 'task = "multiclass"\nclasses = ["none", "mild", "bad", "worst"]\n',
    "multilabel": 'task = "multilabel"\nclasses = ["p", "q", "r"]\n',
    "regression": 'task = "regression"\ntarget-mean = 100\ntarget-std = 10\n',
}
WIDTHS = {"binary": 1, "multiclass": 4, "multilabel": 3, "regression": 2}
GRADES = np.array(["none", "mild", "bad", "worst"])


def model_for(task, extra=""):
    settings = f'{SETTINGS[task]}features = "a,b,c,d"\n{extra}'
    return make_study(Path("old"), WIDTHS[task], lambda *_: "", settings, count=1).model


def plain_outputs(model, x):
    """The file as ONNX Runtime alone runs it."""
    session = onnxruntime.InferenceSession(model)
    return session.run(None, {session.get_inputs()[0].name: np.asarray(x, np.float32)})[0]


def labels_from(task, outputs):
    if task == "binary":
        return np.where(outputs[:, 0] > 0, "ill", "well")
    if task == "multiclass":
        return GRADES[outputs.argmax(axis=1)]
    if task == "multilabel":
        return [";".join(np.array(list("pqr"))[row > 0]) or "none" for row in outputs]
    return [f"{100 + 10 * one:.3f};{100 + 10 * other:.3f}" for one, other in outputs]


def items(model, task, count, seed=0, shift=4.0, noise=0.3):
    """The truth is the model's own answer, plus `shift` times a linear function of the row."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 4)).round(4)
    outputs = plain_outputs(model, x)
    outputs = outputs + shift * x @ np.random.default_rng(99).normal(size=(4, outputs.shape[1]))
    frame = pd.DataFrame(x, columns=FEATURES)
    frame.insert(0, "id", [f"s{seed}n{at}" for at in range(count)])
    return frame.assign(label=labels_from(task, outputs + random.normal(0, noise, outputs.shape)))


def saved(frame, name):
    frame.to_csv(name, index=False)
    return name


def learnt_ids(model, frame, **flags):
    rows = mcdcli.score(model, frame, **flags).to_pydict()
    return {name: cell for name, cell in zip(rows["id"], rows["learnt"], strict=True) if cell}
