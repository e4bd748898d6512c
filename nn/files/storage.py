"""The model file: an uncompressed `.npz` archive with no pickle in it.

It has the arrays `format_version`, `header` and `params`. The header is JSON text:

- "network": the arguments of `Network`. One that only some networks have, such as the parameter of
  a loss, is left out of the others' files.
- "generator": the state of its PCG64 generator.
- "parts", from version 2: the name and the encoding of each further array. An "array" stands for
  itself, and "json" is a vector of bytes that spell any JSON value.
- "shapes": the shape of each part's array. Files from before release 0.3.0 lack it.

Whatever can be long, such as `feature_names`, is a part, so the header stays small. A new argument
or part needs no new version: a reader refuses a file with one that it does not know.
"""

import errno
import inspect
import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from numbann.checks import arguments
from numbann.checks.frames import NUMERIC
from numbann.kernels.model import Array, Model

FORMAT_VERSION = 2
LARGEST_HEADER = 2**20  # bytes
ANY_WRITE_PERMISSION = 0o222

FilePath = str | os.PathLike[str]


class Contents(NamedTuple):
    """What a model file holds."""

    model: Model
    params: Array
    generator: np.random.Generator
    parts: Mapping[str, Any]  # each an ndarray of numbers, or a value that JSON can hold


class UnsupportedFileError(ValueError):
    """The file is whole, but holds something that the reader does not know."""


def is_read_only(file: Path) -> bool:
    """A superuser has access to any file, so the file's own permissions count too."""
    return not (file.stat().st_mode & ANY_WRITE_PERMISSION and os.access(file, os.W_OK))


def rename_over(draft: Path, target: Path) -> None:
    try:
        draft.replace(target)
    except PermissionError as error:
        if os.name == "nt" and target.is_file():  # Windows itself says only "Access is denied"
            cause = "Windows cannot replace a file while a program has it open"
            raise PermissionError(error.errno, f"{error.strerror}. {cause}") from None
        raise


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on disk."""
    target = Path(path).resolve()  # a link stays a link
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise ValueError(f"path {path} is a device or a pipe, which a file must not replace")
    if target.is_file() and is_read_only(target):  # a rename asks only the folder's permission
        raise PermissionError(errno.EACCES, "The file is read-only", os.fspath(path))
    draft = target.with_name(f".numbann-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        rename_over(draft, target)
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
    } | ({model.head.parameter: model.loss_parameter} if model.head.parameter else {})


def generator_at(state: Mapping[str, Any]) -> np.random.Generator:
    generator = np.random.default_rng(0)
    generator.bit_generator.state = state
    return generator


def save(path: FilePath, contents: Contents) -> None:
    arrays: dict[str, Any] = {}
    encodings = {}
    for name, part in contents.parts.items():
        if not isinstance(part, np.ndarray):
            # JSON escapes all but ASCII, so even a null or a lone surrogate comes back as it was.
            encodings[name], arrays[name] = "json", np.frombuffer(json.dumps(part).encode(), "u1")
        elif part.dtype.kind in NUMERIC:
            encodings[name], arrays[name] = "array", part
        else:
            raise TypeError(f"a model file cannot hold {name}, an array of {part.dtype}")
    fields = {
        "network": describe(contents.model),
        "generator": contents.generator.bit_generator.state,
        "parts": encodings,
        "shapes": {name: array.shape for name, array in arrays.items()},
    }
    header = np.array(json.dumps(fields))
    if header.nbytes > LARGEST_HEADER:
        raise ValueError(f"a model file's header cannot list {len(encodings):,} parts")
    with replacing(path) as file:
        np.savez(
            file, format_version=FORMAT_VERSION, header=header, params=contents.params, **arrays
        )


def read_member(archive: zipfile.ZipFile, name: str, most: int) -> Array:
    """An array, refused before any of it is allocated if it claims more than `most` bytes."""
    with archive.open(f"{name}.npy") as member:
        if np.lib.format.read_magic(member) != (1, 0):
            raise ValueError(f"{name} is in an unknown array format")
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        claimed = math.prod(shape) * dtype.itemsize
        if claimed > most:
            raise ValueError(f"{name} claims the shape {shape}, which is too large")
        # zipfile compares the checksum only at a member's last byte, so the array must end there.
        stored = archive.getinfo(member.name).file_size - member.tell()
        if claimed != stored:
            raise ValueError(f"{name} has {stored:,} bytes, which do not fit its shape {shape}")
        member.seek(0)
        array: Array = np.lib.format.read_array(member, allow_pickle=False)
        return array


def read_part(archive: zipfile.ZipFile, name: str, header: Mapping[str, Any], most: int) -> Any:
    array = read_member(archive, name, most)
    if "shapes" in header and list(array.shape) != header["shapes"][name]:
        raise ValueError(f"{name} has the shape {array.shape}, which is not the one that was saved")
    encoding = header["parts"][name]
    if arguments.choice(encoding, f"the encoding of {name}", ("array", "json")) == "json":
        return json.loads(array.tobytes())
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def read_header(archive: zipfile.ZipFile, known_parts: Collection[str]) -> dict[str, Any]:
    """The header of any version, in the form of the latest."""
    version = arguments.integer(read_member(archive, "format_version", 8).item(), "format_version")
    if version > FORMAT_VERSION:
        raise UnsupportedFileError(
            f"has format version {version}, from a newer numbann; this one reads up to "
            f"version {FORMAT_VERSION}. Upgrade numbann to open it."
        )
    header: dict[str, Any] = json.loads(read_member(archive, "header", LARGEST_HEADER).item())
    if version == 1:
        header["parts"] = {}
    known_arguments = inspect.signature(arguments.architecture).parameters
    unknown = [name for name in header["network"] if name not in known_arguments]
    unknown += [name for name in header["parts"] if name not in known_parts]
    if unknown:
        raise UnsupportedFileError(
            f"also holds {', '.join(unknown)}: it is another kind of model, which its own class "
            "loads, or it is from a newer numbann."
        )
    return header


@contextmanager
def blaming(path: FilePath) -> Iterator[None]:
    """Any error inside is the fault of the file's contents, and becomes a ValueError naming it."""
    try:
        yield
    except UnsupportedFileError as error:
        raise ValueError(f"{path} {error}") from None
    except Exception as error:  # damage shows as almost any error of zipfile, zlib or NumPy
        raise ValueError(
            f"{path} is not a numbann model file, or is truncated or damaged: {error}"
        ) from error


def load(path: FilePath, known_parts: Collection[str]) -> Contents:
    """Read a file that has no parts but the known ones. It need not have them all."""
    with Path(path).open("rb") as file, blaming(path), zipfile.ZipFile(file) as archive:
        header = read_header(archive, known_parts)
        model = arguments.architecture(**header["network"])
        params = read_member(archive, "params", model.n_params * model.dtype.itemsize)
        if params.shape != (model.n_params,) or params.dtype.newbyteorder("=") != model.dtype:
            raise ValueError("its parameters do not fit its layers")
        most = os.fstat(file.fileno()).st_size  # parts are not compressed, so each fits in the file
        parts = {name: read_part(archive, name, header, most) for name in header["parts"]}
        return Contents(model, params, generator_at(header["generator"]), parts)
