"""How much memory decoding an image will take, worked out from its header."""

from PIL import ExifTags, Image, JpegImagePlugin, TiffImagePlugin

_MODE_BYTES = {"1": 1, "L": 1, "P": 1, "I;16": 2, "I;16B": 2, "I;16L": 2, "I;16N": 2}  # else 4
_SUBSAMPLED = {1: 2, 2: 1.5}  # samples a pixel, in 4:2:2 and 4:2:0
_START_OF_SCAN = b"\xff\xda"


def memory_needed(image: Image.Image, full_size: tuple[int, int]) -> int:
    """Bytes at the peak, for an open image that `draft` may have made smaller than `full_size`."""
    pixels, full_pixels = image.width * image.height, full_size[0] * full_size[1]
    canvas = pixels * _MODE_BYTES.get(image.mode, 4)
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        # The least charge stands for time: a scaled-down decode still reads every block.
        return max(canvas + _jpeg_coefficients(image, full_pixels), full_pixels // 2)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        turned = image.tag_v2.get(ExifTags.Base.Orientation, 1) != 1
        return canvas + max(_tiff_strip(image), canvas if turned else 0)
    if image.format == "HEIF":  # libheif holds the planes, an upsampled copy and the result
        return pixels * len(image.getbands()) * (5 if image.info.get("bit_depth", 8) > 8 else 3)
    if image.format == "AVIF":  # as for 10 bits, since Pillow does not tell the depth
        return pixels * (5 if image.mode == "L" else 15)
    copies = {"WEBP": 4, "GIF": 3}.get(image.format or "", 2 if "loop" in image.info else 1)
    return copies * canvas  # the decoders of animations keep canvases of their own


def _jpeg_coefficients(image: JpegImagePlugin.JpegImageFile, pixels: int) -> int:
    """A JPEG of several scans is held whole, at two bytes a sample, however small the result."""
    if not image.info.get("progressive") and _first_scan_has_every_channel(image):
        return 0
    samples = _SUBSAMPLED.get(JpegImagePlugin.get_sampling(image), len(image.getbands()))
    return int(2 * pixels * samples)


def _first_scan_has_every_channel(image: JpegImagePlugin.JpegImageFile) -> bool:
    """Pillow has stopped reading after the scan's header, whose length tells its channels."""
    assert image.fp
    image.fp.seek(-(8 + 2 * len(image.getbands())), 1)
    return image.fp.read(2) == _START_OF_SCAN


def _tiff_strip(image: TiffImagePlugin.TiffImageFile) -> int:
    """libtiff decodes a strip or tile at a time, and one may cover the whole image."""
    tags = image.tag_v2
    rows = min(tags.get(TiffImagePlugin.ROWSPERSTRIP, image.height), image.height)
    pixels = tags.get(TiffImagePlugin.TILEWIDTH, image.width) * tags.get(
        TiffImagePlugin.TILELENGTH, rows
    )
    bits = sum(tags.get(TiffImagePlugin.BITSPERSAMPLE, [1]))
    return int(pixels * max(bits, 32 if len(image.getbands()) > 1 else 8) // 8)
