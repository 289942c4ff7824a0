"""Find the parts of a picture that may each be a photograph: a pair, a printout or a montage.

Photographs that lie apart are separate lit patches. Those that touch or overlap make one patch
whose border runs along several circles. Those cropped to rectangles meet along a straight seam,
and the halves of a stereo pair show the same vessels.
"""

import math
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from funduswatch.retina.field import Field
from funduswatch.retina.surround import has_white_surround, without_flat_surround, without_white

Box = tuple[slice, slice]
"""Rows and columns."""
_Rectangle = tuple[float, float, float, float]
"""Left, top, right and bottom in the thumbnail."""

_THUMBNAIL_PX = 256
_MIN_SIZE_RATIO = 0.45
"""A part that is narrower than this share of the largest is a thumbnail, and does not count."""
_MAX_PARTS = 9
_MIN_AREA_SHARE = 0.005
_MIN_SOLIDITY = 0.85
_ON_CIRCLE_PX = 1.1
_MIN_ARC_RADIANS = 1.0
_MIN_SEAM_SHARE = 0.45
_MIN_STEREO_CORRELATION = 0.4


def find_layouts(rgb: NDArray[np.uint8], field: Field | None) -> Iterator[list[Box]]:
    """Yield each way in which an (H, W, 3) picture falls into two or more parts of like size.

    `field` is what `find_field` made of it. A single photograph yields nothing. What the parts
    show is for the caller to judge.
    """
    height, width = rgb.shape[:2]
    scale = _THUMBNAIL_PX / max(height, width)
    size = max(8, round(width * scale)), max(8, round(height * scale))
    # Single pixels, so that a seam and the edge of the paper stay sharp.
    thumbnail = cv2.resize(rgb, size, interpolation=cv2.INTER_NEAREST_EXACT)
    aperture = None
    if field and field.is_round:
        aperture = (np.add(field.centre_px, 0.5) * scale - 0.5, field.diameter_px * scale / 2)
    for parts in _candidates(thumbnail, aperture):
        if len(parts) > 1:
            yield [
                (_span(top, bottom, size[1], height), _span(left, right, size[0], width))
                for left, top, right, bottom in parts[:_MAX_PARTS]
            ]


def _candidates(
    thumbnail: NDArray[Any], aperture: tuple[NDArray[Any], float] | None
) -> Iterator[list[_Rectangle]]:
    for brightness in _without_backgrounds(thumbnail):
        patches = _lit_patches(brightness)
        if not patches:
            continue
        # Nearly every photograph ends here, whatever shadows and lines cross its field.
        if aperture and _fill_one_aperture(patches, *aperture):
            return
        yield _separate(patches)
        yield _circles(patches[0], brightness)
        yield _halves(patches[0], brightness, thumbnail[..., 1])
    # A background of several shades still is not reddish. This border is too rough for circles.
    red, _, blue = cv2.split(thumbnail)
    is_reddish = cv2.subtract(red, blue) > red // 8 + 4
    # Closing keeps a drawn line from parting one photograph.
    reddish = cv2.morphologyEx(red * is_reddish, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    yield _separate(_lit_patches(reddish.astype(np.float32)))


def _fill_one_aperture(patches: list[NDArray[Any]], centre: NDArray[Any], radius: float) -> bool:
    """Whether the patches lie within the circle, and follow it for 50 degrees without a break."""
    x, y = (np.concatenate(patches) - centre).T
    excess = np.hypot(x, y) / radius - 1
    degrees = np.degrees(np.arctan2(y, x))[np.abs(excess) < 0.02]
    is_followed = np.histogram(degrees, 72, (-180, 180))[0] > 0
    longest = np.convolve(np.tile(is_followed, 2), np.ones(10)).max()
    return bool((excess > 0.04).mean() < 0.06 and longest == 10)


def _without_backgrounds(thumbnail: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """The brightness as it is, and then with paper or a window's colour turned black."""
    weights = np.array([[0.7, 0.25, 0.05]], np.float32)
    yield cv2.transform(thumbnail.astype(np.float32), weights)
    if has_white_surround(thumbnail):
        yield cv2.transform(without_white(thumbnail).astype(np.float32), weights)
    if (cleared := without_flat_surround(thumbnail)) is not None:
        yield cv2.transform(cleared.astype(np.float32), weights)


def _lit_patches(brightness: NDArray[Any]) -> list[NDArray[Any]]:
    """The borders of the patches of like size, largest first, each (N, 2) as x and y."""
    levels = np.sort(brightness[::3, ::3], axis=None)
    bright = levels[len(levels) * 98 // 100]
    dark = min(levels[len(levels) // 50], bright / 4)
    lit = (brightness > dark + max(0.06 * (bright - dark), 1.5)).view(np.uint8)
    lit = cv2.morphologyEx(lit, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    contours, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    areas = [cv2.contourArea(contour) for contour in contours]
    least = max(_MIN_SIZE_RATIO**2 * max(areas, default=0), _MIN_AREA_SHARE * lit.size)
    if np.count_nonzero(lit) < 0.5 * sum(areas):
        return []  # A ring or a frame.
    return [contours[index][:, 0] for index in np.argsort(areas)[::-1] if areas[index] >= least]


def _separate(patches: list[NDArray[Any]]) -> list[_Rectangle]:
    """The patches that are whole shapes, unlike bars, frames and the pieces that shadows leave."""
    if len(patches) < 2:
        return []
    parts: list[_Rectangle] = []
    for patch in patches:
        left, top, width, height = cv2.boundingRect(patch)
        is_solid = cv2.contourArea(patch) > _MIN_SOLIDITY * cv2.contourArea(cv2.convexHull(patch))
        if is_solid and max(width, height) < 2.5 * min(width, height):
            parts.append((left, top, left + width, top + height))
    return parts


def _circles(border: NDArray[Any], brightness: NDArray[Any]) -> list[_Rectangle]:
    """The circles whose union is the patch. One field and a shadow make an intersection instead."""
    reach = math.sqrt(cv2.contourArea(border) / math.pi)
    points = border.astype(np.float32)
    is_sharp = _is_sharp_edge(points, brightness)
    is_open = is_sharp.copy()
    centres, radii = _circles_through(points, reach)
    distances = np.hypot(*(points[None] - centres[:, None]).transpose(2, 0, 1)) - radii[:, None]
    # A photograph lies within the patch, so little of the border runs through its circle.
    is_within = (distances < -0.08 * radii[:, None]).mean(axis=1) < 0.45
    on_circle = (np.abs(distances) < _ON_CIRCLE_PX) & is_within[:, None]
    found: list[int] = []
    while len(found) < _MAX_PARTS and len(radii):
        support = (on_circle & is_open).sum(axis=1)
        support[support < _MIN_ARC_RADIANS * radii] = 0
        best = int(support.argmax())
        if not support[best]:
            break
        arc = on_circle[best] & is_open
        is_open &= np.abs(distances[best]) > 2.5 * _ON_CIRCLE_PX
        if all(
            _MIN_SIZE_RATIO < radii[best] / radii[other] < 1 / _MIN_SIZE_RATIO
            and np.median(distances[other, arc]) > 0.12 * radii[other]
            and np.median(distances[best, on_circle[other]]) > 0.12 * radii[best]
            for other in found
        ):
            found.append(best)
    if len(found) < 2:
        return []
    # The ends of one stretched field also fit two circles. It has no notch, and is not so flat.
    short, long = sorted(cv2.minAreaRect(border)[1])
    is_strip = long > 1.8 * short and short < 1.78 * radii[found].min()
    if not (is_strip or _has_notch(points, is_sharp, distances[found], radii[found].max())):
        return []
    return [
        (x - r, y - r, x + r, y + r)
        for (x, y), r in zip(centres[found], radii[found] + 1, strict=True)
    ]


def _has_notch(
    points: NDArray[Any], is_sharp: NDArray[np.bool_], distances: NDArray[Any], radius: float
) -> bool:
    """Whether the border dips where two circles cross, or deeper than beside an aperture's tab.

    `distances` is (circles, points): how far outside each circle each point lies.
    """
    hull = cv2.convexHull(points)
    depths = np.array([cv2.pointPolygonTest(hull, point, True) for point in points.tolist()])
    is_crossing = (np.abs(distances) < 1.5 * _ON_CIRCLE_PX).sum(axis=0) > 1
    is_deep = depths > np.where(is_crossing, max(2, 0.025 * radius), 0.09 * radius)
    return bool((is_deep & is_sharp).any())


def _circles_through(points: NDArray[Any], reach: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """The centres (N, 2) and radii (N,) of the circles that stretches of a border follow."""
    x, y = points.astype(np.float64).T
    terms = np.column_stack([x, y, np.ones_like(x)])
    starts = np.arange(0, len(points), max(4, len(points) // 100))
    circles = []
    for length in (round(0.5 * reach), round(1.1 * reach)):
        stretch = (starts[:, None] + np.arange(length)) % len(points)
        across = terms[stretch].transpose(0, 2, 1)
        gram = across @ terms[stretch] + 1e-6 * np.eye(3)
        fit = np.linalg.solve(gram, across @ (x * x + y * y)[stretch][..., None])[..., 0]
        centres = fit[:, :2] / 2
        radii = np.sqrt(np.maximum(fit[:, 2] + (centres**2).sum(axis=1), 0))
        misfit_px = np.linalg.norm(points[stretch] - centres[:, None], axis=2).std(axis=1)
        is_arc = (radii > 0.22 * reach) & (radii < 1.5 * reach) & (misfit_px < 0.6 * _ON_CIRCLE_PX)
        circles.append(np.column_stack([centres, radii])[is_arc])
    found = np.concatenate(circles, dtype=np.float32)
    return found[:, :2], found[:, 2]


def _is_sharp_edge(points: NDArray[Any], brightness: NDArray[Any]) -> NDArray[np.bool_]:
    """For each border point, whether the light falls off there at once, unlike into a shadow."""
    square = np.ones((3, 3), np.uint8)
    near = cv2.morphologyEx(brightness, cv2.MORPH_GRADIENT, square, iterations=2)
    around = cv2.dilate(brightness, square, iterations=7)
    columns, rows = points.astype(int).T
    return np.asarray(near[rows, columns] > 0.55 * around[rows, columns])


def _halves(
    border: NDArray[Any], brightness: NDArray[Any], green: NDArray[Any]
) -> list[_Rectangle]:
    """The two sides of a straight seam across the middle of the patch, or of a stereo pair."""
    left, top, width, height = cv2.boundingRect(border)
    right, bottom = left + width, top + height
    patch = cv2.log(brightness[top:bottom, left:right] + np.float32(10))
    if seam := _seam(patch) or _stereo_seam(green[top:bottom, left:right]):
        return [(left, top, left + seam - 2, bottom), (left + seam + 2, top, right, bottom)]
    if seam := _seam(patch.T):
        return [(left, top, right, top + seam - 2), (left, top + seam + 2, right, bottom)]
    return []


def _seam(levels: NDArray[Any]) -> int | None:
    """The column before which most rows jump far more than they do on either side of it."""
    width = levels.shape[1]
    start, stop = round(0.3 * width) - 8, round(0.7 * width) + 8
    if start < 0 or len(levels) < 24:
        return None
    smooth = cv2.blur(np.ascontiguousarray(levels[:, start:stop]), (1, 5))
    steps = np.abs(np.diff(smooth, axis=1))
    beside = np.ones((1, 13), np.float32) / 8
    beside[0, 4:9] = 0
    # Beyond a scratch or a drawn line the level comes back. Beyond a seam it does not.
    lasting = np.abs(smooth[:, 10:-5] - smooth[:, 5:-10])
    jumps = np.minimum(steps[:, 7:-7], lasting)
    share = (jumps > 3 * cv2.filter2D(steps, -1, beside)[:, 7:-7] + 0.015).mean(axis=0)
    return start + 8 + int(share.argmax()) if share.max() > _MIN_SEAM_SHARE else None


def _stereo_seam(green: NDArray[Any]) -> int | None:
    """The middle column, if the fine detail on its left appears again on its right."""
    height, width = green.shape
    if min(height, width) < 48:
        return None
    levels = green.astype(np.float32)
    detail = cv2.GaussianBlur(levels, (0, 0), 1) - cv2.GaussianBlur(levels, (0, 0), 2.5)
    # Signs only, so that neither a border nor the disc outweighs the vessels.
    signs = np.sign(detail)
    pattern = signs[height // 4 : -height // 4, width // 8 : 3 * width // 8]
    across, down = pattern.std(axis=1).mean(), pattern.std(axis=0).mean()
    if min(across, down) < 0.7:
        return None  # Blank or striped, and so alike everywhere.
    searched = signs[height // 6 : -height // 6, width // 2 :]
    likeness = cv2.matchTemplate(searched, pattern, cv2.TM_CCOEFF_NORMED)
    return width // 2 if likeness.max() > _MIN_STEREO_CORRELATION else None


def _span(start: float, stop: float, thumbnail_px: int, picture_px: int) -> slice:
    scale = picture_px / thumbnail_px
    return slice(max(0, round(start * scale)), min(picture_px, round(stop * scale)))
