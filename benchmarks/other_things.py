"""Collects photos of things that are not clothes, from Debian's packages.

python -m benchmarks.other_things FOLDER
"""

import subprocess
import tempfile
from pathlib import Path

import click
from PIL import Image

# Cut-outs from Tux Paint, and whole scenes from two sets of wallpapers.
PACKAGES = ["tuxpaint-stamps-default", "mate-backgrounds", "lomiri-wallpapers-16.04"]
KINDS = ["animals", "food", "hobbies", "household", "plants", "space", "town", "vehicles"]
PATTERNS = [f"tuxpaint/stamps/{kind}/**/*.png" for kind in KINDS]
PATTERNS += ["backgrounds/*.jpg", "backgrounds/mate/nature/*.jpg"]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["apt-get", "download", "-qq", *PACKAGES], cwd=scratch, check=True)
        for package in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, scratch], check=True)
        files = [file for pattern in PATTERNS for file in Path(scratch, "usr/share").glob(pattern)]
        for at, file in enumerate(sorted(files)):
            with Image.open(file) as image:
                if "cartoon" not in file.parts and min(image.size) >= 100:
                    _on_white(image).save(folder / f"{at}-{file.stem}.jpg", quality=90)


def _on_white(image: Image.Image) -> Image.Image:
    image.thumbnail((800, 800))
    ground = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(ground, image.convert("RGBA")).convert("RGB")


if __name__ == "__main__":
    main()
