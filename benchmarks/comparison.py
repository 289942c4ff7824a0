"""How well two photographs are registered, told apart and compared, and what that costs.

python -m benchmarks.comparison DATA_FOLDER [--split train] [--only repeats|warps|change|hard|speed]

With `--split train`, eyes 7 to 10 of `repeats` are left out too.
"""

import argparse
import time
from collections import Counter, defaultdict
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np

import funduswatch
from benchmarks.degrade import degradations
from funduswatch.imaging.decode import decode_image
from funduswatch.measures.change import CHANGES
from funduswatch.pipeline.comparison import compare_maps, map_vessels, warm_up
from funduswatch.training.examples import read_manifest
from tests.support.retaken import Camera, defocused, disc_of, grey, recoloured, with_wider_veins

HRF_IMAGES = 3


def read(path: Path) -> np.ndarray:
    return decode_image(path.read_bytes()).rgb


def mapped(rgb: np.ndarray):
    """The map of a picture, or None if it is refused."""
    try:
        return map_vessels(funduswatch.analyse(rgb)._pipeline)
    except funduswatch.ImageRefusedError:
        return None


def images(data: Path, split: str, dataset: str, count: int) -> list[Path]:
    paths = [row.image for row in read_manifest(data / "manifest.csv", split, [dataset])]
    return [paths[at] for at in np.linspace(0, len(paths) - 1, count).astype(int)]


def shot(data: Path, eye: int, number: int) -> np.ndarray:
    return read(data / f"repeats/eye{eye:02}_shot{number}.jpg")


def eye_groups(split: str) -> dict[str, range]:
    return {"1 to 6": range(1, 7)} | ({"7 to 10": range(7, 11)} if split == "test" else {})


def print_verdicts(name: str, pairs) -> list:
    found = [compare_maps(a, b) for a, b in pairs if a and b]
    said = Counter(each.same_eye for each in found)
    print(f"{name:48} yes {said[True]:4}  no {said[False]:4}  cannot tell {said[None]:4}")
    return found


def changes_of(found: list, name: str) -> np.ndarray:
    """(2, measured pairs): the changes and their margins, in percent."""
    known = [change for each in found if (change := each.changes[name])]
    return 100 * np.reshape([(each.fraction, each.margin_fraction) for each in known], (-1, 2)).T


def repeats(data: Path, split: str) -> None:
    for group, eyes in eye_groups(split).items():
        maps = {(eye, n): mapped(shot(data, eye, n)) for eye in eyes for n in range(1, 6)}
        pairs = defaultdict(list)
        for one, other in combinations(maps, 2):
            pairs[one[0] == other[0]].append((maps[one], maps[other]))
        found = print_verdicts(f"Eyes {group}: one eye", pairs[True])
        print_verdicts("  different eyes, fellow eyes among them", pairs[False])
        mirrored = {eye: mapped(shot(data, eye, 2)[:, ::-1]) for eye in eyes}
        fellows = [(maps[eye, n], mirrored[eye + 1 if eye % 2 else eye - 1]) for eye, n in maps]
        print_verdicts("  mirrored fellow eyes", fellows)
        for name in CHANGES:
            changes, margins = np.abs(changes_of(found, name))
            print(
                f"  {name:15} measured {len(changes)} of {len(found)}, under 3% for "
                f"{np.mean(changes < 3):.0%}, median {np.median(changes):.2f}%, 95th percentile "
                f"{np.percentile(changes, 95):.2f}%; median margin {np.median(margins):.2f}%, "
                f"covers zero for {np.mean(changes <= margins):.0%}"
            )


def warps(data: Path, split: str) -> None:
    misses = defaultdict(list)
    for path in images(data, split, "hrf", HRF_IMAGES):
        rgb = read(path)
        first = funduswatch.analyse(rgb)
        disc = disc_of(first)
        cameras = {
            "Turned by 30 degrees": (Camera(0.08 + 0.03j, size=0.95, degrees=30), None),
            "Inverted, with a quadratic warp": (Camera(0.05j, degrees=176, bend=0.02), None),
            "Projective, other colours": (Camera(-0.05, degrees=-8, tilt=0.04), recoloured),
            "A third of the size": (Camera(0.03, size=1 / 3, degrees=5), None),
            "30 degrees round the disc": (Camera(0.6 * disc, 2 / 3, degrees=-12), None),
            "30 degrees without the disc, grey": (Camera(-0.55 * disc, 2 / 3, 1, 20), grey),
            "Half the size, blurred": (Camera(size=0.5, degrees=9), lambda x: defocused(x, 4)),
        }
        for name, (camera, alter) in cameras.items():
            taken = camera.take(rgb, first.anatomy.field)
            second = funduswatch.analyse(alter(taken) if alter else taken)
            found = funduswatch.compare(first, second)
            misses[name].append(camera.misses(first, second, found) if found.same_eye else [np.inf])
    print("Known warps of HRF: error over the common view, in the second photograph's pixels")
    for name, each in misses.items():
        errors = np.concatenate(each)
        print(
            f"  {name:36} mean {errors.mean():.2f}  95th percentile "
            f"{np.percentile(errors, 95):.2f}  worst {errors.max():.2f}"
        )


def change(data: Path, split: str) -> None:
    eyes = list(eye_groups(split).values())[-1][-4:]
    pictures = [(read(path), None) for path in images(data, split, "hrf", HRF_IMAGES)]
    pictures += [(shot(data, eye, 2), shot(data, eye, 4)) for eye in eyes]
    found = defaultdict(list)
    for rgb, other_shot in pictures:
        first = funduswatch.analyse(rgb)
        field, wider = first.anatomy.field, with_wider_veins(rgb, first, 1.08)
        zoom = 600 / field.diameter_px
        altered = {
            "Veins widened by 8%": wider,
            "A field of 600 px": cv2.resize(rgb, None, None, zoom, zoom, cv2.INTER_AREA),
            "Blurred by 0.1% of the field": defocused(rgb, 0.001 * field.diameter_px),
            "Blurred by 0.2% of the field": defocused(rgb, 0.002 * field.diameter_px),
            "30 degrees round the disc": Camera(0.6 * disc_of(first), 2 / 3).take(rgb, field),
            "Other colours": recoloured(rgb),
            "Grey": grey(rgb),
            "Another vessel model": funduswatch.analyse(rgb, "cascade@1"),
        }
        for name, second in altered.items():
            found[name].append(funduswatch.compare(first, second))
        if other_shot is not None:
            found["Veins widened, against another shot"].append(
                funduswatch.compare(other_shot, wider)
            )
    print("Mean change ± mean margin, in percent (beyond the margin / measured)")
    print(" " * 38 + "".join(f"{name:22}" for name in CHANGES))
    for name, each in found.items():
        cells = [
            f"{changes.mean():+.2f} ± {margins.mean():.2f} "
            f"({np.sum(np.abs(changes) > margins)}/{len(changes)})"
            if len(changes)
            else "not measured"
            for changes, margins in (changes_of(each, key) for key in CHANGES)
        ]
        print(f"  {name:36}" + "".join(f"{cell:22}" for cell in cells))


def hard(data: Path, split: str) -> None:
    paths = [path for name in ("chase", "drive") for path in images(data, split, name, 8)]
    # That one is of the same eye as example1.
    poor = [path for path in sorted(data.glob("unlabelled/*.*")) if path.stem != "example2"]
    maps, turned, opposite = {}, [], []
    for path in [*paths, *poor]:
        rgb = read(path)
        zoom = min(1, 1200 / rgb.shape[1])
        rgb = cv2.resize(rgb, None, None, zoom, zoom, cv2.INTER_AREA)
        first = funduswatch.analyse(rgb)
        maps[path], field = map_vessels(first._pipeline), first.anatomy.field
        if path in poor:
            turned.append((maps[path], mapped(Camera(0.1j, 1, 0.8, 12).take(rgb, field))))
        for side in (0.45, 0.55j):
            opposite.append([mapped(Camera(at, 0.55).take(rgb, field)) for at in (side, -side)])
    print_verdicts("Difficult pictures against themselves, turned", turned)
    print_verdicts("Opposite crops of one photograph", opposite)
    eye = list(eye_groups(split).values())[-1][-1]
    rgb, other = shot(data, eye, 2), mapped(shot(data, eye, 4))
    spoilt = [mapped(x) for _, _, x in degradations(rgb, funduswatch.segment(rgb).field)]
    print_verdicts("Spoilt shots against another shot", [(each, other) for each in spoilt])
    print_verdicts("Different eyes of CHASE and DRIVE", combinations(map(maps.get, paths), 2))
    others = [(maps[one], maps[two]) for one, two in combinations(maps, 2) if two in poor]
    print_verdicts("Difficult pictures against other eyes", others)


def speed(data: Path, split: str) -> None:
    def least_ms(work) -> float:
        times = []
        for _ in range(7):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
        return 1000 * min(times)

    path, other_path = images(data, split, "hrf", 2)
    first, other = funduswatch.analyse(path), funduswatch.analyse(other_path)
    second = funduswatch.analyse(Camera(0.05, degrees=8).take(read(path), first.anatomy.field))
    kept = map_vessels(first._pipeline).encode()

    def compare_afresh(a, b):
        return compare_maps(map_vessels(a._pipeline), map_vessels(b._pipeline))

    whole_ms = least_ms(lambda: funduswatch.analyse(path))
    print(f"analyse of HRF: {whole_ms:.0f} ms of CPU. Its map: {len(kept) / 1000:.1f} kB")
    for name, work in {
        "Map and encode": lambda: map_vessels(first._pipeline).encode(),
        "Map and compare two analyses of one eye": lambda: compare_afresh(first, second),
        "Map and compare two of different eyes": lambda: compare_afresh(first, other),
    }.items():
        taken_ms = least_ms(work)
        print(f"  {name:42} {taken_ms:5.1f} ms, {taken_ms / whole_ms:.3f} of analyse")


def main() -> None:
    parts = {part.__name__: part for part in (repeats, warps, change, hard, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=("train", "test"), default="test")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    warm_up()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.data, arguments.split)


if __name__ == "__main__":
    main()
