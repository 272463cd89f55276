#!/bin/sh
# Pins the images' dependencies from pyproject.toml. Arguments go to uv, for example --upgrade.
set -eu
cd "$(dirname "$0")/locks"
project=../../pyproject.toml

pin() {
    uv pip compile --quiet --universal --python-version 3.11 --no-annotate --system-certs \
        --custom-compile-command "make lock" "$@"
}

echo hatchling | pin - --output-file build.txt "$@" >/dev/null
pin $project --extra otel --output-file serve.txt "$@" >/dev/null

# torch, torchvision and their GPU libraries come from the index that the build names.
pin $project --extra otel --extra train -c serve.txt -c torch.txt --output-file train.txt "$@" >/dev/null
grep -Ev '^(torch|triton|nvidia-|cuda-)' train.txt >train.new
mv train.new train.txt
