"""scikit-learn's linear models, whose dropout acts on their inputs."""

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import mcdcli
from mcdcli.sampling.masks import MaskKey, draw_masks

X = np.random.default_rng(0).normal(3, 2, size=(60, 5)).astype(np.float32)


@pytest.mark.parametrize(("make", "classes"), [(LogisticRegression, 2), (LogisticRegression, 3), (Ridge, 5)])
def test_each_pass_is_the_librarys_answer_for_masked_inputs(make, classes, tmp_path):
    fitted = make_pipeline(StandardScaler(), make()).fit(X, X[:, :classes].argmax(axis=1))
    onnx.save(to_onnx(fitted, X[:1], target_opset=17), tmp_path / "m.onnx")
    flags = {"task": "regression"} if make is Ridge else {}
    passes = mcdcli.Scorer(tmp_path / "m.onnx", dropout=0.2, **flags).sample(X)
    for found, mask in zip(passes, draw_masks(MaskKey(0, 20, 0, units=5, rate=0.2)), strict=True):
        x = fitted[0].transform(X) * mask / 0.8
        wanted = fitted[1].predict(x)[:, None] if make is Ridge else fitted[1].predict_proba(x)
        np.testing.assert_allclose(found, wanted[:, -found.shape[1] :], atol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_margins_are_not_taken_for_probabilities(classes, tmp_path):
    onnx.save(
        to_onnx(LinearSVC().fit(X, X[:, :classes].argmax(axis=1)), X[:1], target_opset=17),
        tmp_path / "m.onnx",
    )
    with pytest.raises(mcdcli.McdcliError, match="no layer to put dropout before"):
        mcdcli.score(tmp_path / "m.onnx", X, dropout=0.2)
