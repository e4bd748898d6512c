"""The tables of the examples. Importing this loads neither pandas nor scikit-learn."""

from numbann.data.small import load_blobs, load_setosa, load_six_rows, load_street_lights
from numbann.data.titanic import (
    load_titanic,
    load_titanic_frame,
    titanic_candidates,
    titanic_single_nets,
)

__all__ = [
    "load_blobs",
    "load_setosa",
    "load_six_rows",
    "load_street_lights",
    "load_titanic",
    "load_titanic_frame",
    "titanic_candidates",
    "titanic_single_nets",
]
