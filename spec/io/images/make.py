"""Makes the images in this folder, and expected.lua: what PIL and torchvision make of them. Run it here."""
import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps
from torchvision import transforms

random = np.random.default_rng(1)
HEIGHT, WIDTH = 9, 11


def picture(height, width, channels):
    y, x, c = np.ogrid[:height, :width, :channels]
    waves = 128 + 90 * np.sin(0.5 * x + 2 * c) * np.cos(0.4 * y + c)
    return (waves + random.integers(-35, 35, waves.shape)).astype(np.uint8)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def write_png(name, colour_type, bits, interlaced=False, extra=b""):
    """PIL cannot write every kind. Returns the samples."""
    channels = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour_type]
    samples = random.integers(0, 2**bits, (HEIGHT, WIDTH, channels))
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = b""
    for top, left, down, across in passes if interlaced else [(0, 0, 1, 1)]:
        for row in samples[top::down, left::across]:
            rows += b"\0" + np.packbits(row.reshape(-1, 1) >> np.arange(bits)[::-1] & 1).tobytes()
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, bits, colour_type, 0, 0, interlaced)
    palette = chunk(b"PLTE", random.bytes(3 * 2**bits)) if colour_type == 3 else b""
    body = chunk(b"IHDR", header) + palette + extra + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    with open(name, "wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n" + body)
    return samples


cases = []


def expect(name, options, pixels, white=255):
    planes = np.atleast_3d(np.asarray(pixels)).transpose(2, 0, 1)
    digits = "".join(f"{value:0{2 if white == 255 else 4}x}" for value in planes.flat)
    shape = ", ".join(map(str, planes.shape))
    cases.append(f'  {{ "{name}", {{ {options} }}, {{ {shape} }}, "{digits}" }},\n')


def expect_as_pil(name):
    expect(name, "", Image.open(name).convert("RGB"))


for name, *form in [
    ("grey1.png", 0, 1),
    ("grey2_interlaced.png", 0, 2, True),
    ("grey4.png", 0, 4),
    ("grey8_transparent.png", 0, 8, False, chunk(b"tRNS", b"\0\7")),
    ("grey_alpha.png", 4, 8),
    ("palette2.png", 3, 2),
    ("palette4_transparent.png", 3, 4, True, chunk(b"tRNS", b"\0\x80\x10")),
    ("rgb_gamma.png", 2, 8, False, chunk(b"gAMA", struct.pack(">I", 100000))),
    ("rgb_transparent.png", 2, 8, False, chunk(b"tRNS", bytes(6))),
    ("rgba_interlaced.png", 6, 8, True),
]:
    write_png(name, *form)
    expect_as_pil(name)

# PIL clips or cuts 16-bit samples, so these are compared with what was written.
expect("grey16.png", "grayscale = true", write_png("grey16.png", 0, 16), 65535)
expect("rgba16_interlaced.png", "", write_png("rgba16_interlaced.png", 6, 16, True)[..., :3], 65535)

colour = Image.fromarray(picture(HEIGHT, WIDTH, 3))
inks = Image.frombytes("CMYK", (WIDTH, HEIGHT), picture(HEIGHT, WIDTH, 4).tobytes())
colour.save("baseline.jpg")
colour.save("progressive.jpg", progressive=True, subsampling=0)
colour.convert("L").save("grey.jpg", optimize=True)
inks.save("cmyk.jpg", optimize=True)
# The last byte of Adobe's marker says how the four channels are to be read.
stream = io.BytesIO()
inks.save(stream, "JPEG", optimize=True)
ycck = bytearray(stream.getvalue())
ycck[ycck.index(b"Adobe") + 11] = 2
with open("ycck.jpg", "wb") as file:
    file.write(ycck)
for name in ["baseline.jpg", "progressive.jpg", "grey.jpg", "cmyk.jpg", "ycck.jpg"]:
    expect_as_pil(name)

for orientation in range(2, 9):
    name = f"turned{orientation}." + ("png" if orientation % 2 else "jpg")
    exif = Image.Exif()
    exif.endian = "<" if orientation < 5 else ">"
    exif[0x0110], exif[0x0112] = "camera", orientation
    colour.crop((0, 0, 4, 3)).save(name, exif=exif, optimize=True)
    expect(name, "apply_exif_orientation = true", ImageOps.exif_transpose(Image.open(name)))
expect_as_pil("turned6.jpg")

wide = Image.fromarray(picture(23, 37, 3))
wide.save("wide.png")
wide.transpose(Image.Transpose.TRANSPOSE).save("tall.jpg", optimize=True)
for name, options, steps in [
    ("wide.png", "resize = 7", [transforms.Resize(7)]),
    ("tall.jpg", "resize = 6", [transforms.Resize(6)]),
    ("wide.png", "resize = { 30, 3 }", [transforms.Resize((30, 3))]),
    ("wide.png", "resize = { 1, 1 }", [transforms.Resize((1, 1))]),
    ("wide.png", "resize = 50, center_crop = { 5, 9 }", [transforms.Resize(50), transforms.CenterCrop((5, 9))]),
    ("tall.jpg", "resize = 12, center_crop = 8", [transforms.Resize(12), transforms.CenterCrop(8)]),
    ("wide.png", "center_crop = 6", [transforms.CenterCrop(6)]),
    ("grey.jpg", "center_crop = { 12, 12 }", [transforms.CenterCrop(12)]),
    ("baseline.jpg", "grayscale = true", [transforms.Grayscale()]),
]:
    expect(name, options, transforms.Compose(steps)(Image.open(name).convert("RGB")))

colour.save("lossy.webp")
Image.fromarray(picture(HEIGHT, WIDTH, 4)).save("lossless_alpha.webp", lossless=True, exact=True)
colour.save("animated.webp", lossless=True, save_all=True, append_images=[ImageOps.invert(colour)])
colour.crop((0, 0, 4, 3)).save("turned8.webp", lossless=True, exif=exif)
for name in ["lossy.webp", "lossless_alpha.webp", "animated.webp"]:
    expect_as_pil(name)
expect("turned8.webp", "apply_exif_orientation = true", ImageOps.exif_transpose(Image.open("turned8.webp")))

with open("expected.lua", "w") as file:
    file.write("-- Made by make.py. File, options, shape, and the samples in hexadecimal.\n")
    file.write("-- luacheck: no max line length\n-- stylua: ignore\nreturn {\n" + "".join(cases) + "}\n")
