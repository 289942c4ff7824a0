"""Shots of two left eyes, which are one photograph and the same upside down."""

import os
from functools import cache

import cv2
import simplejpeg
import skimage.data

SIDE_PX = 600
PATTERNS = ["(?P<id>P[0-9]+)_"]


@cache
def _eye(eye):
    picture = cv2.resize(skimage.data.retina(), (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA)
    return {"a": picture, "b": picture[::-1].copy()}[eye]


@cache
def shot(eye, number):
    """A JPEG of the left eye `a` or `b`, which each number turns a little further."""
    turn = cv2.getRotationMatrix2D((SIDE_PX / 2, SIDE_PX / 2), (number * 1.371) % 24 - 12, 1)
    turned = cv2.warpAffine(_eye(eye), turn, (SIDE_PX, SIDE_PX), flags=cv2.INTER_CUBIC)
    return simplejpeg.encode_jpeg(turned, 92) + b"#%d" % number


def flagged(site):
    """The paths of the photographs that have `not_same_eye`."""
    rows = site.query("SELECT source_path FROM photographs WHERE flags LIKE '%not_same_eye%'")
    return {row["source_path"] for row in rows}


def crash(*_maps):
    """Stands in for a comparison, in the process that makes it."""
    os.abort()
