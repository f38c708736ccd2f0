"""How often a promise is broken after `adapt`, through the real commands.

    python -m benchmarks.adapted_promises [--trials 300]

Each trial adapts a table model to labels that follow another rule, calibrates the result, and scores a population
under that policy. The rows are wide, so a head knows its own items far better than others, and a leak would show.
"""

import argparse
import os
import tempfile
import warnings
from contextlib import chdir

import numpy as np
import onnx
import pandas as pd

import mcdcli

WIDTH, HIDDEN, POPULATION = 30, 32, 10_000
_weights = np.random.default_rng(0)
FIRST, SECOND = _weights.normal(0, WIDTH**-0.5, (WIDTH, HIDDEN)), _weights.normal(0, 1, (HIDDEN, 1))
SECOND -= SECOND.mean()
SHIFT = _weights.normal(0, 1.2, WIDTH)
FEATURES = [f"f{at}" for at in range(WIDTH)]


def write_model():
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]> model (float[N, {WIDTH}] x) => (float[N, 1] y) {{
            rate = Constant<value = float {{0.2}}>()
            linear = MatMul(x, first)
            hidden = Relu(linear)
            dropped = Dropout(hidden, rate)
            y = MatMul(dropped, second)
        }}"""
    )
    for name, values in (("first", FIRST), ("second", SECOND)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    onnx.save(model, "model.onnx")
    with open("model.toml", "w") as file:
        file.write(f'task = "binary"\nfeatures = "{",".join(FEATURES)}"\n')


def draw(random, cases, eyes, prefix):
    """The eyes of a patient are alike, and share their label."""
    x = random.normal(size=(cases, WIDTH))
    odds = (np.maximum(x @ FIRST, 0) @ SECOND)[:, 0] + x @ SHIFT + random.logistic(size=cases)
    x = x.repeat(eyes, axis=0) + random.normal(0, 0.2, (cases * eyes, WIDTH))
    patients = [f"{prefix}{at}" for at in np.arange(cases).repeat(eyes)]
    ids = [f"{prefix}-{at}" for at in range(len(x))]
    return pd.DataFrame(x, columns=FEATURES).assign(
        id=ids, patient=patients, label=(odds > 0).repeat(eyes) * 1
    )


def plain(random):
    frame = draw(random, 300, 1, "p")
    return frame, "label", "label", {}


def with_cases(random):
    frame = draw(random, 300, 2, "p")
    return frame, "label", "label", {"case": "patient"}


def _reviewed(frame, **flags):
    rows = (
        mcdcli.score("model.onnx", frame, **flags)
        .to_pandas()
        .assign(label=frame.label, review_queue="referred")
    )
    rows[rows.refer].filter(["id", "label", "review_queue", "spot_check"]).to_csv("review.csv", index=False)


def with_a_queue(random):
    frame = draw(random, 1000, 1, "p")
    _reviewed(frame)
    frame[["id", "label"]][:300].to_csv("drawn.csv", index=False)
    return frame, ["drawn.csv", "review.csv"], "drawn.csv", {}


def with_spot_checks(random):
    frame = draw(random, 1000, 1, f"p{random.integers(10**9)}-")  # the ids decide the picks
    _reviewed(frame, spot_check=0.3)
    return frame, "review.csv", "review.csv", {}


def forget(path):
    """The control: remove the model's memory of its items."""
    model = onnx.load(path)
    del model.metadata_props[:]
    onnx.save(model, path)


# A name, how the labels come, and how the policy is chosen.
SCENARIOS = (
    ("`--refer-rate 0.3`", plain, "workload"),
    ("`--max-miss 0.1`", plain, "miss"),
    ("the first row that promises 15%", plain, "row"),
    ("cases", with_cases, "workload"),
    ("a queue's grades mixed in", with_a_queue, "workload"),
    ("a queue with spot checks", with_spot_checks, "workload"),
    ("control: learnt items not left out", plain, "control"),
)


def trial(labelled, choice, random, population):
    """Return whether the promise is broken, the share referred and the error among the rest; or None for no policy."""
    frame, to_learn, to_test, flags = labelled(random)
    if not mcdcli.adapt("model.onnx", frame, to_learn, output="adapted.onnx", **flags)["gained"]:
        return None
    if choice == "control":
        forget("adapted.onnx")
    target = {"max_miss": 0.1} if choice == "miss" else {"refer_rate": 0.3}
    try:
        if choice == "row":
            rows = mcdcli.calibrate("adapted.onnx", frame, to_test)["choices"]
            target = {
                "refer_rate": next((r for r in rows if r["error_bound"] <= 0.15), rows[-1])["refer_rate"]
            }
        found = mcdcli.calibrate("adapted.onnx", frame, to_test, output="policy.toml", **target)
        rows = mcdcli.score("adapted.onnx", population, "policy.toml").to_pandas()
    except mcdcli.McdcliError:
        return None
    finally:
        for name in ("adapted.onnx", "adapted.toml"):
            os.remove(name)
    cases = pd.DataFrame({"ill": population.label == 1, "called": rows.prediction == "1", "sent": rows.refer})
    cases = cases.groupby(population.patient).any()
    rest = cases[~cases.sent]
    error, miss = (rest.ill != rest.called).mean(), (rest.ill & ~rest.called).sum() / cases.ill.sum()
    if choice == "miss":
        return miss > 0.1, cases.sent.mean(), error
    is_over_budget = cases.sent.mean() > (target["refer_rate"] or 1)
    return (
        is_over_budget or error > found["error_bound"] or miss > found["miss_bound"],
        cases.sent.mean(),
        error,
    )


def simulate(labelled, choice, trials):
    random = np.random.default_rng(1)
    population = draw(random, POPULATION, 2 if labelled is with_cases else 1, "new")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), warnings.catch_warnings(action="ignore"):
        write_model()
        return np.array(
            [each for _ in range(trials) if (each := trial(labelled, choice, random, population))]
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=300)
    trials = parser.parse_args().trials
    print("| After adapt | Policies | Broken | Referred | Wrong, of the rest |\n|---|---|---|---|---|")
    for name, labelled, choice in SCENARIOS:
        found = simulate(labelled, choice, trials)
        broken, referred, error = found.mean(axis=0)
        print(f"| {name} | {len(found)} | {broken:.1%} | {referred:.1%} | {error:.1%} |", flush=True)


if __name__ == "__main__":
    main()
