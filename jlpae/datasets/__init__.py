"""Data sets to try the models on.

`swiss_roll`, `two_boxes` and `digits` need no files. The others read from a folder that is
given as an argument or by the environment variable ``JLPAE_DATA``; nothing is downloaded.
"""

from jlpae.datasets._common import Dataset
from jlpae.datasets._images import cifar10, coil20, digits, mnist, usps
from jlpae.datasets._synthetic import swiss_roll, two_boxes
from jlpae.datasets._tables import mocap, ushcn

__all__ = [
    "Dataset",
    "cifar10",
    "coil20",
    "digits",
    "mnist",
    "mocap",
    "swiss_roll",
    "two_boxes",
    "ushcn",
    "usps",
]
