import numpy as np
import pytest
from PIL import Image

from funduswatch.training.examples import ExampleError, pair_folders, read_manifest
from funduswatch.training.labelled import check, load
from funduswatch.training.progress import silent
from tests.support.labelled import drawn_fundus, write_data_set


@pytest.fixture
def manifest(tmp_path):
    return write_data_set(tmp_path)


SAVED = {
    "byte order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "title and empty rows": lambda text: "Labels, May\n,,\n" + text.replace("\n", "\n,,,,,\n"),
    "spaces": lambda text: text.replace(",", " , "),
    "capitals": lambda text: text.replace("split", "Split").replace("train", "TRAIN"),
    "quotes": lambda text: "\n".join('"' + x.replace(",", '","') + '"' for x in text.split()),
    "backslashes": lambda text: text.replace("/", "\\"),
    "mixed case": lambda text: text.replace("drawn,train,images/eye_2", "Drawn,train,images/eye_2"),
    "short rows": lambda text: text.replace(",\n", "\n"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_manifest_from_a_spreadsheet_reads_like_a_clean_one(manifest, how):
    clean = read_manifest(manifest, "train")
    manifest.write_bytes(SAVED[how](manifest.read_text()).encode())
    assert len(clean) == 4
    assert read_manifest(manifest, "train") == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"train,images/eye_1", b"trian,images/eye_1", "line 3: split is 'trian'"),
        (b"masks/eye_2.png", b"", "line 4: image and vessels"),
        (b"vessels", b"labels", "no header row"),
        (b"fov", b"image", "two columns named image"),
        (b"images/eye_1", b"images/eye_0", "eye_0.png twice"),
        (b"images/eye_4", b"images/eye_0", "eye_0.png twice"),
        (b"drawn,train,images/eye_0", b",train,images/eye_0", "line 2: dataset is empty"),
        (b"drawn", b"dr\xe4wn", "CSV UTF-8"),
    ],
)
def test_a_faulty_manifest_names_the_cause(manifest, old, new, message):
    manifest.write_bytes(manifest.read_bytes().replace(old, new))
    with pytest.raises(ExampleError, match=message):
        read_manifest(manifest, "train")


def test_an_unknown_data_set_is_named(manifest):
    with pytest.raises(ExampleError, match="no train rows of 'hfr'"):
        read_manifest(manifest, "train", ["drawn", "hfr"])


def test_folders_pair_by_name_whatever_the_suffix(manifest):
    images, masks = manifest.with_name("images"), manifest.with_name("masks")
    (images / "eye_2.png").rename(images / "eye_10.png")
    (masks / "eye_2.png").rename(masks / "EYE_10_mask.gif")
    (images / "._eye_0.png").write_bytes(b"litter")
    (images / "Thumbs.db").write_bytes(b"litter")
    pairs = {pair.image.name: pair.vessels.name for pair in pair_folders(images, masks)}
    assert len(pairs) == 6
    assert (pairs["eye_1.png"], pairs["eye_10.png"]) == ("eye_1.png", "EYE_10_mask.gif")


def test_a_picture_with_no_mask_or_two_is_named(manifest):
    images, masks = manifest.with_name("images"), manifest.with_name("masks")
    (masks / "eye_1.png").rename(masks / "eye_2_second.png")
    with pytest.raises(ExampleError, match=r"(?s)eye_1\.png has no mask.*eye_2\.png has more"):
        pair_folders(images, masks)


def palette_gif(vessels):
    image = Image.fromarray(vessels.astype(np.uint8), "P")
    image.putpalette([3] * 3 + [253] * 3)
    return image, "GIF"


@pytest.mark.parametrize(
    "save",
    [
        palette_gif,
        lambda vessels: (Image.fromarray(vessels.astype(np.uint8)), "PNG"),
        lambda vessels: (Image.fromarray(vessels).convert("RGB"), "TIFF"),
        lambda vessels: (Image.fromarray(vessels).convert("L"), "JPEG"),
    ],
)
def test_masks_read_alike_however_they_were_saved(manifest, save):
    example, (_, vessels) = read_manifest(manifest, "train")[0], drawn_fundus(0)
    image, kind = save(vessels)
    image.save(example.vessels, kind)
    np.testing.assert_array_equal(load(example).vessels, vessels)


def test_every_faulty_mask_is_named_at_once(manifest):
    examples = read_manifest(manifest, "train")
    examples[0].vessels.unlink()
    Image.new("L", (50, 60), 255).save(examples[1].vessels)
    Image.fromarray(~drawn_fundus(2)[1]).save(examples[2].vessels)
    examples[3].vessels.write_text("no picture")
    with pytest.raises(ExampleError) as raised:
        check(examples, silent)
    causes = ("is missing", "is 50 x 60 pixels", "white on black", "cannot be read")
    for line, example, cause in zip(str(raised.value).splitlines(), examples, causes, strict=True):
        assert str(example.vessels) in line
        assert cause in line
