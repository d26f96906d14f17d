"""Samples images evenly from classes or groups."""

import numpy as np


def turns(labels: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    """Returns each image's index within its own class, in an order that `rng` shuffles."""
    places = np.empty(len(labels), int)
    for label in np.unique(labels):
        members = labels == label
        places[members] = rng.permutation(members.sum()) if rng else np.arange(members.sum())
    return places


def evenly(labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns the sorted positions of `count` images, taken from the classes in turn."""
    return np.sort(np.argsort(turns(labels, rng), kind="stable")[:count])


def one_of_each(labels: np.ndarray, ties: np.ndarray) -> np.ndarray:
    """Returns the position of the first image of each pair of a class and a value of `ties`."""
    return np.unique(np.column_stack([ties, labels]), axis=0, return_index=True)[1]
