"""Ways to alter a model file."""

import json

import numpy as np


def each_changed_bit(path, positions):
    """Change each bit of these bytes in turn, and yield which one it is."""
    whole = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for position in positions:
            for bit in range(8):
                file.seek(position)
                file.write(bytes([whole[position] ^ 1 << bit]))
                yield position, bit
            file.seek(position)
            file.write(whole[position : position + 1])


def arrays_in(path):
    with np.load(path) as archive:
        return dict(archive)


def forget_shapes(path):
    """Make it a file as release 0.2.0 wrote them, whose header did not list the parts' shapes."""
    arrays = arrays_in(path)
    header = json.loads(arrays["header"].item())
    header.pop("shapes", None)
    np.savez(path, **arrays | {"header": json.dumps(header)})
