#!/usr/bin/env bash
# Runs pytest on this working tree with Windows' own Python and wheels, under Wine.
# Start it with `make test-windows`. It needs x86-64 Linux, Wine, binutils and micromamba.
set -euo pipefail
cd "$(dirname "$0")/../.."

VERSION=3.12
FOLDER=$PWD/build/windows
SITE=$FOLDER/python/Lib/site-packages

export WINEPREFIX=$FOLDER/prefix WINEDEBUG=-all
export WINEPATH='W:\build\windows\python\Library\bin'
# Wine 8's C runtime lacks functions that NumPy needs, so prefer Microsoft's, which comes with Python.
MICROSOFT_RUNTIME='ucrtbase,vcruntime140,vcruntime140_1,msvcp140,vcomp140=n,b'
# These would open a window and wait: the installers of .NET and of a browser, and the debugger.
NO_DIALOGS='mscoree,mshtml,winedbg.exe='
export WINEDLLOVERRIDES="$MICROSOFT_RUNTIME;$NO_DIALOGS"
# With these two set for Linux, a matrix product in NumPy for Windows can crash.
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE
trap 'wineserver --kill || true' EXIT # only this prefix's. It fails if that has already ended.

if [ ! -e "$FOLDER/ready" ]; then
    micromamba create --quiet --yes --prefix "$FOLDER/python" --channel conda-forge \
        --platform win-64 "python=$VERSION"
    # Python can do without these two. The first crashes Wine 8, which also lacks the second.
    rm "$FOLDER/python/DLLs/_wmi.pyd"
    echo 'import _winapi; del _winapi.CopyFile2' >"$SITE/wine.pth"
    # Dask hangs unless the clock moves in steps, as it does on Windows but not under Wine.
    echo 'import time; time.time = lambda now=time.time: int(now() * 64) / 64' >>"$SITE/wine.pth"
    # Wheels that are written in Rust ask this library, which Wine 8 lacks, for random bytes.
    echo 'EXPORTS ProcessPrng = advapi32.SystemFunction036' >"$FOLDER/random.def"
    ld -m i386pep --shared --entry 0 "$FOLDER/random.def" -o "$FOLDER/python/bcryptprimitives.dll"
    wine wineboot --init
    wine winecfg -v win10
    touch "$FOLDER/ready"
fi
# The tree gets its own drive. On Z:, a program would see Linux's /proc, which Windows does not have.
ln -sfn "$PWD" "$WINEPREFIX/dosdevices/w:"

# PyTorch is left out: importing it aborts under Wine 8.
wheel=$(echo build/wheel/*.whl)
.venv/bin/uv pip install --quiet --target "$SITE" --python-version $VERSION \
    --python-platform x86_64-pc-windows-msvc --reinstall-package numbann "${wheel}[test]"

# Under Wine, Python does not start if one of its standard streams is a file.
: | wine "$FOLDER/python/python.exe" -m pytest "$@" 2>&1 | cat
