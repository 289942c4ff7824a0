"""The Gabor bank as the paper states it: one full kernel for each filter."""

import cv2
import numpy as np

from funduswatch.retina.vessels.gabor import ANGLES, SIGMAS_PX, WAVELENGTHS_PX, envelope


def direct_responses(green):
    steps = [0, *(s for step in range(1, ANGLES // 2) for s in (step, -step)), ANGLES // 2]
    for sigma in SIGMAS_PX:
        bell = np.outer(envelope(sigma), envelope(sigma))
        y, x = np.indices(bell.shape) - len(bell) // 2
        for wavelength in WAVELENGTHS_PX:
            for angle in np.pi * np.array(steps) / ANGLES:
                along = x * np.cos(angle) + y * np.sin(angle)
                wave = bell * np.cos(2 * np.pi * along / wavelength)
                yield cv2.filter2D(green, -1, wave - bell * wave.sum())
