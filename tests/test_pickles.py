"""Results and fitted estimators pickled by release 0.1.0 open, and predict as they did then."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mklfeat as mf

FOLDER = Path(__file__).parent / "stored" / "pickles-0.1.0"
#: What that release itself predicted from each file, and its ``to_dict()``.
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))
X = np.sin(np.arange(24.0).reshape(12, 2) ** 2)
NEW = X[:3] + 0.25
GRAMS = [mf.kernels.Gaussian(scale)(NEW, X) for scale in (0.5, 2)]
NEW_INPUTS = {
    "grams": GRAMS,
    "precomputed": np.stack(GRAMS, axis=-1),
    "features": {"a": NEW[:, 0], "b": NEW},
    "measure": np.sin,
    "function": np.sin,
}


def opened(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def holds(now, then):
    """Tell whether JSON data has all that it had; keys may have been added."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    return now == then


@pytest.mark.parametrize("name", [name for name in EXPECTED if name != "loss_report"])
def test_it_predicts_as_before(name):
    model = opened(name)
    if isinstance(model, mf.Report):
        model = model.kernel
    elif isinstance(model, mf.Path):
        model = model.solutions[1]
    predictions = model.predict(NEW_INPUTS.get(name, NEW))
    expected = EXPECTED[name]["predictions"]
    is_numeric = predictions.dtype == float
    assert predictions.tolist() == (pytest.approx(expected, rel=1e-10) if is_numeric else expected)


@pytest.mark.parametrize("name", EXPECTED)
def test_it_is_whole(name):
    stored = opened(name)
    assert str(stored) == str(pickle.loads(pickle.dumps(stored)))
    if EXPECTED[name]["dict"]:
        assert holds(stored.to_dict(), EXPECTED[name]["dict"])


@pytest.mark.parametrize("name", ["anova", "grams", "features", "family", "classifier"])
def test_it_can_be_moved_to_a_file_without_code(name, tmp_path):
    model, new = opened(name), NEW_INPUTS.get(name, NEW)
    mf.save(model, tmp_path / "model.npz")
    assert mf.load(tmp_path / "model.npz").predict(new).tolist() == model.predict(new).tolist()


@pytest.mark.parametrize("name", ["kernels", "measure"])
def test_it_opens_before_mklfeat_is_imported(name):
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).status)"
    stored = (FOLDER / f"{name}.pickle").read_bytes()
    run = subprocess.run([sys.executable, "-c", code], input=stored, capture_output=True)
    assert run.stdout.strip() == b"optimal", run.stderr


def test_results_from_before_spreads_have_none():
    assert opened("path").component_spreads is opened("kernels").component_spreads is None
