import configparser
import tracemalloc

import numpy as np

from numbann import Network
from tests.problems import ROOT, python


def test_every_package_is_listed_for_the_wheel():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    folders = {"nn": "numbann", "kernels": "numbann.kernels", "data": "numbann.data"}
    found = {
        ".".join([name, *path.parent.relative_to(ROOT / folder).parts])
        for folder, name in folders.items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert set(config["options"]["packages"].split()) == found


def test_importing_is_light_and_starts_no_threads():
    script = """
        import multiprocessing, sys
        import numbann
        numbann.Network([2, 2])
        multiprocessing.set_start_method("spawn")
        print(*{"pandas", "sklearn", "numba.cuda", "tqdm", "matplotlib"} & set(sys.modules))
    """
    assert python("-c", script).split() == []


def test_training_needs_one_index_a_row_beyond_the_data(tmp_path):
    rows = 400_000
    for name, columns in (("X", 16), ("y", 4)):
        np.save(tmp_path / name, np.random.default_rng(0).random((rows, columns), np.float32))
    X, y = (np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in "Xy")
    net = Network([16, 8, 4], output="identity")

    def work():
        net.fit(X, y, epochs=1, batch_size=None)
        net.loss_and_gradient(X, y)
        net.search(X, y, n_candidates=3)

    work()  # compile
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * rows + 2**19
