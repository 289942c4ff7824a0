"""Drawn fundus photographs whose vessels are known exactly."""

import cv2
import numpy as np
from PIL import Image


def drawn_fundus(seed, side=200):
    """Return an RGB picture and its vessel mask."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((side, side))
    inside = np.hypot(x - side / 2, y - side / 2) < 0.47 * side
    vessels = np.zeros((side, side), np.uint8)
    for _ in range(9):
        heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.15, 40))
        steps = side / 50 * np.column_stack([np.cos(heading), np.sin(heading)])
        path = side * rng.uniform(0.3, 0.7, 2) + np.cumsum(steps, axis=0)
        cv2.polylines(vessels, [path.astype(np.int32)], False, 1, int(rng.integers(1, 5)))
    shade = cv2.GaussianBlur(vessels.astype(np.float32), (0, 0), 0.8)[..., None]
    light = np.array([190, 95, 45]) * (1 - shade * (0.1, 0.3, 0.2)) + rng.normal(0, 2, shade.shape)
    return (light * inside[..., None]).astype(np.uint8), (vessels > 0) & inside


def write_data_set(folder, train=4, test=2):
    """Write `images/`, `masks/` and a manifest, and return the manifest's path."""
    lines = ["dataset,split,image,vessels,second_observer,fov"]
    for name in ("images", "masks", "second"):
        (folder / name).mkdir()
    for number in range(train + test):
        rgb, vessels = drawn_fundus(number)
        name = f"eye_{number}.png"
        Image.fromarray(rgb).save(folder / "images" / name)
        Image.fromarray(vessels).save(folder / "masks" / name)
        Image.fromarray(np.roll(vessels, 1, axis=0)).save(folder / "second" / name)
        split = "train" if number < train else "test"
        lines.append(f"drawn,{split},images/{name},masks/{name},second/{name},")
    (folder / "manifest.csv").write_text("\n".join(lines) + "\n")
    return folder / "manifest.csv"


def drawn_arteries_and_veins(seed, side):
    """Return an RGB picture and its classes: spokes of both kinds, and a ring of each."""
    rng, middle = np.random.default_rng(seed), side // 2
    planes = np.zeros((2, side, side), np.uint8)
    widths = max(round(side / 170), 2), max(round(side / 120), 3)
    for spoke in range(12):
        angles = spoke * np.pi / 6 + rng.normal(0, 0.03) + np.linspace(0, rng.normal(0, 0.1), 30)
        radii = side * np.linspace(0.08, 0.43, 30)[:, None]
        path = middle + radii * np.column_stack([np.cos(angles), np.sin(angles)])
        cv2.polylines(planes[spoke % 2], [np.int32(path)], False, 1, widths[spoke % 2])
    for plane, width, share in zip(planes, widths, (0.22, 0.33), strict=True):
        cv2.circle(plane, (middle, middle), round(share * side), 1, width)
    artery, vein = (cv2.GaussianBlur(np.float32(p), (0, 0), side / 800)[..., None] for p in planes)
    shade = np.maximum(artery * (0.04, 0.2, 0.1), vein * (0.17, 0.36, 0.14))
    light = np.array([190, 95, 45]) * (1 - shade) + rng.normal(0, 1, shade.shape)
    inside = cv2.circle(np.zeros_like(planes[0]), (middle, middle), round(0.47 * side), 1, -1)
    return np.uint8(light * inside[..., None]), planes[0] + 2 * planes[1]
