"""The bundled data, and its credit."""

from importlib.resources import files

PROSTATE = files(__name__) / "prostate.csv"
PROSTATE_TARGET = "lpsa"
PROSTATE_CREDIT = "the prostate study of Stamey et al. (1989), as used by Tibshirani (1996)"
