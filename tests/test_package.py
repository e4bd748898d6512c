import configparser
import gc
import inspect
import pickle
import re
import shutil
import tracemalloc
from modulefinder import ModuleFinder

import numpy as np
from scipy import sparse

import numbann
from numbann import MLPClassifier, Network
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
        heavy = {"pandas", "polars", "sklearn", "numba.cuda", "tqdm", "matplotlib"}
        print(*heavy & set(sys.modules))
    """
    assert python("-c", script).split() == []


def test_a_freezer_finds_the_backends_and_estimators_by_their_import_statements(tmp_path):
    (tmp_path / "numbann").mkdir()
    for source in [*(ROOT / "nn").iterdir(), ROOT / "kernels", ROOT / "data"]:
        copy = shutil.copytree if source.is_dir() else shutil.copy
        copy(source, tmp_path / "numbann" / source.name)
    finder = ModuleFinder([str(tmp_path)])
    finder.import_hook("numbann")
    wanted = {f"numbann.kernels.{name}.backend" for name in ("cpu.host", "cuda", "reference")}
    for name in numbann.__all__:  # whose `__module__` is only "numbann"
        owner = getattr(numbann, name)
        functions = vars(owner).values() if isinstance(owner, type) else [owner]
        defined_in = {each.__module__ for each in functions if inspect.isfunction(each)}
        assert defined_in - {"numbann"}
        wanted |= {module for module in defined_in if module.startswith("numbann.")}
    assert wanted | {"numbann.files.export"} <= set(finder.modules)


def test_nothing_advises_installing_by_the_projects_name():
    """The project is not on PyPI, so that name could be anyone's."""
    files = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    files += [
        path for folder in ("nn", "kernels", "data") for path in (ROOT / folder).rglob("*.py")
    ]
    advice = re.compile(r"numbann\[|install( -\S+)* ['\"]?numbann")
    assert [path for path in files if advice.search(path.read_text("utf-8"))] == []


def test_without_the_jit_the_numpy_backend_works_and_the_others_say_so(tmp_path):
    net = Network([3, 4, 2], random_state=0)
    net.save(tmp_path / "net.npz")
    (tmp_path / "net.pickle").write_bytes(pickle.dumps(net))
    script = """
        import pickle, sys, warnings
        import numpy as np
        from numbann import Network
        from numbann.kernels.interface import BackendUnavailableError

        for backend in "cpu", "cuda":
            try:
                Network([3, 2], backend=backend)
            except BackendUnavailableError as error:
                print(error)
        with warnings.catch_warnings(record=True) as caught:
            unpickled = pickle.load(open(sys.argv[1] + "/net.pickle", "rb"))
        print(caught[0].message)
        X, y = np.eye(3), [0, 1, 1]
        for net in unpickled, Network.load(sys.argv[1] + "/net.npz", backend="numpy"):
            net.search(X, y, n_candidates=5)
            net.evolve(X, y, generations=2)
            net.fit(X, y, epochs=2, dropout=0.1)
            print(pickle.loads(pickle.dumps(net)).score(X, y).loss)
    """
    *messages, first, second = python("-c", script, str(tmp_path), NUMBA_DISABLE_JIT=1).splitlines()
    assert len(messages) == 3
    assert all(re.search('NUMBA_DISABLE_JIT.*backend="numpy"', each) for each in messages)
    net.backend, X, y = "numpy", np.eye(3), [0, 1, 1]
    net.search(X, y, n_candidates=5)
    net.evolve(X, y, generations=2)
    net.fit(X, y, epochs=2, dropout=0.1)
    assert float(first) == float(second) == net.score(X, y).loss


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


def test_nothing_of_a_models_size_outlives_it():
    def work(features):
        rng = np.random.default_rng(0)
        model = MLPClassifier(8, random_state=0)
        for rows in range(5, 45):
            X = sparse.random_array((rows, features), density=rows / features, rng=rng)
            model.partial_fit(X, np.arange(rows) % 2, classes=[0, 1])
        net, y = model.network_, np.arange(rows) % 2
        net.evolve(X, y, generations=1, population=2)
        net.search(X, y, n_candidates=2)
        net.loss_and_gradient(X, y)
        return len(net.params)

    work(2**16)  # compile
    tracemalloc.start()
    size = work(2**17)
    gc.collect()
    largest = max(trace.size for trace in tracemalloc.take_snapshot().traces)
    tracemalloc.stop()
    assert largest < size / 2
