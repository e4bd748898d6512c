"""The model file: an uncompressed `.npz` archive with no pickle in it.

Version 1 has three arrays: `format_version`, `header` (JSON text: `Network`'s arguments under
"network", and the state of its PCG64 generator under "generator") and `params`.
"""

import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from numbann import arguments
from numbann.kernels.model import Array, Model

FORMAT_VERSION = 1
LARGEST_HEADER = 2**20  # bytes

FilePath = str | os.PathLike[str]


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on disk."""
    target = Path(path).resolve()  # a link stays a link
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise ValueError(f"path {path} is a device or a pipe, which a file must not replace")
    draft = target.with_name(f".numbann-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def describe(model: Model) -> dict[str, Any]:
    """The arguments of `Network` that give this model."""
    return {
        "sizes": list(model.sizes),
        "activation": list(model.activations[:-1]),
        "output": model.output,
        "loss": model.loss,
        "bias": model.bias,
        "dtype": model.dtype.name,
    }


def save(path: FilePath, model: Model, params: Array, generator: np.random.Generator) -> None:
    header = json.dumps({"network": describe(model), "generator": generator.bit_generator.state})
    with replacing(path) as file:
        np.savez(file, format_version=FORMAT_VERSION, header=header, params=params)


def read_member(archive: zipfile.ZipFile, name: str, most: int) -> Array:
    """An array, refused before any of it is allocated if it claims more than `most` bytes."""
    with archive.open(f"{name}.npy") as member:
        if np.lib.format.read_magic(member) != (1, 0):
            raise ValueError(f"{name} is in an unknown array format")
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if math.prod(shape) * dtype.itemsize > min(most, archive.getinfo(member.name).file_size):
            raise ValueError(f"{name} claims the shape {shape}, which is too large")
        member.seek(0)
        array: Array = np.lib.format.read_array(member, allow_pickle=False)
        member.read(1)  # reaching the end checks the checksum
        return array


def read_version_1(archive: zipfile.ZipFile) -> tuple[Model, Array, np.random.Generator]:
    header = json.loads(read_member(archive, "header", LARGEST_HEADER).item())
    model = arguments.architecture(**header["network"])
    params = read_member(archive, "params", model.n_params * model.dtype.itemsize)
    if params.shape != (model.n_params,) or params.dtype.newbyteorder("=") != model.dtype:
        raise ValueError("its parameters do not fit its layers")
    generator = np.random.default_rng(0)
    generator.bit_generator.state = header["generator"]
    return model, params, generator


def load(path: FilePath) -> tuple[Model, Array, np.random.Generator]:
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                version = arguments.integer(
                    read_member(archive, "format_version", 8).item(), "format_version"
                )
                if version == FORMAT_VERSION:
                    return read_version_1(archive)
        except Exception as error:  # damage shows as almost any error of zipfile, zlib or NumPy
            raise ValueError(
                f"{path} is not a numbann model file, or is truncated or damaged: {error}"
            ) from error
    raise ValueError(
        f"{path} has format version {version}, from a newer numbann; this one reads up to "
        f"version {FORMAT_VERSION}. Upgrade numbann to open it."
    )
