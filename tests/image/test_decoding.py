"""Decoding and resizing give Pillow's bytes."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from vision.driven import Refused, See
from vision.tiny_towers import picture, saved

PICTURE = picture(67, 45)
TRANSLUCENT = Image.merge(
    "RGBA", (*PICTURE.split(), picture(67, 45, 1).getchannel(0).point(lambda x: 3 * x - 256))
)
FORMATS = ["PNG", "JPEG", "WEBP"]


@pytest.fixture(scope="module")
def see(build, tmp_path_factory):
    with See(build, tmp_path_factory.mktemp("see")) as driver:
        yield driver


def as_pillow_shows(content):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGBA")
    return np.array(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


def png(width, height, depth, colour_type, rows, interlaced=False):
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    chunks = [b"IHDR" + header, b"IDAT" + data, b"IEND"]
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def interlaced_png(values):
    passes = [
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
        (1, 0, 2, 1),
    ]
    rows = [row for y, x, down, across in passes for row in values[y::down, x::across]]
    return png(values.shape[1], values.shape[0], 8, 2, rows, interlaced=True)


FILES = {
    **{f"png-{mode}": saved(PICTURE.convert(mode)) for mode in ["RGB", "L", "1", "P"]},
    **{f"png-{mode}": saved(TRANSLUCENT.convert(mode)) for mode in ["RGBA", "LA"]},
    "png-16-colours": saved(PICTURE.quantize(16), bits=4),
    "png-translucent-palette": saved(TRANSLUCENT.quantize(64)),
    "png-transparent-colour": saved(PICTURE, transparency=PICTURE.getpixel((3, 4))),
    "png-interlaced": interlaced_png(np.array(PICTURE)),
    "png-animated": saved(PICTURE, save_all=True, append_images=[picture(67, 45, 2)]),
    **{f"jpeg-{mode}": saved(PICTURE.convert(mode), "JPEG") for mode in ["RGB", "L"]},
    "jpeg-CMYK": saved(Image.merge("CMYK", TRANSLUCENT.split()), "JPEG"),
    "jpeg-full-chroma": saved(PICTURE, "JPEG", subsampling=0),
    "jpeg-progressive": saved(PICTURE, "JPEG", progressive=True),
    "jpeg-with-a-trailer": saved(PICTURE, "JPEG") + b"a phone's video",
    "jpeg-with-stray-bytes": saved(PICTURE, "JPEG").replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "webp-lossy": saved(PICTURE, "WEBP"),
    "webp-lossless": saved(PICTURE, "WEBP", lossless=True),
    "webp-translucent": saved(TRANSLUCENT, "WEBP"),
    "webp-animated": saved(PICTURE, "WEBP", save_all=True, append_images=[picture(67, 45, 2)]),
}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file(see, name):
    np.testing.assert_array_equal(see.pixels(FILES[name]), as_pillow_shows(FILES[name]))


@pytest.mark.parametrize("colour_type, channels", [(0, 1), (2, 3)])
def test_sixteen_bits_keep_their_high_byte(see, colour_type, channels):
    """Pillow would clip the grey one to white."""
    values = np.random.default_rng(0).integers(1 << 16, size=(5, 7, channels)).astype(">u2")
    expected = np.broadcast_to(values >> 8, (5, 7, 3))
    np.testing.assert_array_equal(see.pixels(png(7, 5, 16, colour_type, values)), expected)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("endian", "<>")
def test_every_orientation(see, format, endian):
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian = endian
        exif.update({0x010F: "A maker", 0x0112: orientation})
        content = saved(PICTURE, format, exif=exif.tobytes())
        assert see.pixels(content).shape[0] == (67 if 5 <= orientation <= 8 else 45)
        np.testing.assert_array_equal(see.pixels(content), as_pillow_shows(content))


@pytest.mark.parametrize(
    "size, target",
    [
        ((67, 45), (192, 96)),
        ((640, 480), (96, 64)),
        ((333, 50), (48, 144)),
        ((100, 64), (96, 64)),
        ((64, 100), (64, 96)),
        ((90, 300), (96, 288)),
        ((60, 84), (50, 64)),
        ((60, 85), (50, 64)),
        ((1, 1), (48, 48)),
        ((3000, 7), (480, 32)),
        ((7, 3000), (32, 480)),
    ],
)
def test_resizing(see, size, target):
    image = picture(*size).point(lambda x: 3 * x - 256)  # so that the kernel overshoots
    expected = image.resize(target, Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(see.pixels(saved(image), size=target), expected)


@pytest.mark.parametrize("name", ["png-RGB", "jpeg-RGB", "jpeg-progressive", "webp-lossy", "webp-lossless"])
def test_a_file_that_is_cut_short(see, name):
    with pytest.raises(Refused, match="(?i)the (png|jpeg|webp) image is broken: it is cut short"):
        see.pixels(FILES[name][: len(FILES[name]) * 3 // 4])


def test_a_jpeg_with_scans_beyond_reason(see):
    content = FILES["jpeg-progressive"]
    last_scan = content[content.rindex(b"\xff\xda") : -2]
    first_scan = content[content.index(b"\xff\xda") :].split(b"\xff\xc4")[0]
    with pytest.raises(Refused, match="more than 64 scans"):
        see.pixels(content.replace(last_scan, last_scan + first_scan * 100))


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "is empty"),
        (b"hello", "no known format; expected PNG, JPEG or WebP"),
        (saved(PICTURE, "GIF"), "is a GIF"),
        (saved(PICTURE, "TIFF"), "is a TIFF"),
        (FILES["png-RGB"][:20], "PNG image is broken: it has no header"),
        (FILES["png-RGB"][:500] + bytes(50) + FILES["png-RGB"][550:], "PNG image is broken: (IDAT|bad)"),
        (FILES["jpeg-RGB"][:900] + b"\xff\xd9", "JPEG image is broken: .*premature end"),
        (FILES["webp-lossless"][:25] + b"\xff" * (len(FILES["webp-lossless"]) - 25), "WebP .*corrupt"),
        (png(0, 5, 8, 0, []), "no pixels"),
        (png(8193, 8192, 8, 0, []), "8193 by 8192 pixels; the limit is 67108864"),
        (png(2**32 - 1, 2**32 - 1, 8, 0, []), "4294967295 by 4294967295 pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(see, content, cause):
    with pytest.raises(Refused, match=cause):
        see.pixels(content)
