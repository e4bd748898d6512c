#!/usr/bin/env bash
# Runs pytest on this working tree with Debian's Python for 64-bit Arm, under qemu-user.
# Start it with `make test-arm`. It needs Debian 12 and its package qemu-user.
# qemu keeps the host's order of memory accesses, so a missing barrier does not show here.
set -euo pipefail
cd "$(dirname "$0")/../.."

VERSION=3.11
FOLDER=$PWD/build/arm

if [ ! -e "$FOLDER/ready" ]; then
    # apt gets a state of its own, so it needs no root and changes nothing on the host.
    mkdir -p "$FOLDER"/apt/{lists,archives}/partial
    touch "$FOLDER/apt/status"
    apt=(
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64
        -o Dir::State="$FOLDER/apt" -o Dir::State::status="$FOLDER/apt/status"
        -o Dir::State::lists="$FOLDER/apt/lists" -o Dir::Cache="$FOLDER/apt"
    )
    "${apt[@]}" update || true # a source other than Debian's may have nothing for Arm
    "${apt[@]}" install --yes --download-only --no-install-recommends \
        "python$VERSION" libstdc++6 libgomp1
    for package in "$FOLDER"/apt/archives/*.deb; do
        dpkg --extract "$package" "$FOLDER/system"
    done
    touch "$FOLDER/ready"
fi

# Python takes this script for `sys.executable`, so the processes that it starts are emulated too.
# An Apple M1 has no SVE, and pointer authentication is slow to emulate.
cat >"$FOLDER/python" <<END
#!/bin/sh
export PYTHONHOME="$FOLDER/system/usr" PYTHONPATH="$FOLDER/site"
exec qemu-aarch64 -cpu max,sve=off,pauth=off -L "$FOLDER/system" -0 "$FOLDER/python" \\
    "$FOLDER/system/usr/bin/python$VERSION" "\$@"
END
chmod +x "$FOLDER/python"

.venv/bin/uv pip install --quiet --target "$FOLDER/site" --python-version $VERSION \
    --python-platform aarch64-manylinux_2_28 --reinstall-package numbann \
    build/wheel/*.whl hypothesis pytest pytest-xdist

unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE # if set, they describe the host's processor
NUMBA_CPU_NAME=apple-m1 "$FOLDER/python" -m pytest "$@"
