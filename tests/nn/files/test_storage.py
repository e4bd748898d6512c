import copy
import io
import json
import os
import pickle
import pickletools
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from numbann import Network
from numbann.files import storage
from numbann.kernels.formulas import HEADS
from tests.nn.files.damage import each_changed_bit, forget_shapes
from tests.problems import DTYPES, python

X = np.random.default_rng(0).normal(size=(9, 3))
posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX links, modes or limits")


@pytest.fixture
def net():
    return Network([3, 4, 2], random_state=0)


@pytest.fixture
def path(net, tmp_path):
    net.save(tmp_path / "net.npz")
    return tmp_path / "net.npz"


def assert_independent_twin(twin, net):
    assert (repr(twin), twin.feature_names) == (repr(net), net.feature_names)
    np.testing.assert_array_equal(twin.params, net.params, strict=True)
    np.testing.assert_array_equal(twin.forward(X), net.forward(X))
    np.testing.assert_array_equal(twin.sample(2), net.sample(2))  # the generator came along
    for view in twin.weights + twin.biases:
        view[...] = 7
    assert (twin.params == 7).all()
    assert (net.params != 7).all()


def npy(array=None, **header):
    """The bytes of an array, or of a header with no values behind it."""
    file = io.BytesIO()
    if header:
        np.lib.format.write_array_header_1_0(file, {"fortran_order": False} | header)
    else:
        np.save(file, array)
    return file.getvalue()


def rewrite(path, **members):
    with zipfile.ZipFile(path) as archive:
        old = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (old | {f"{k}.npy": v for k, v in members.items()}).items():
            archive.writestr(name, content)


def header_with(path, **network):
    with np.load(path) as archive:
        header = json.loads(archive["header"].item())
    header["network"] |= network
    return npy(json.dumps(header))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("head", HEADS, ids="-".join)
def test_save_and_load(tmp_path, head, dtype, bias):
    net = Network([3, 5, 4, 2], ["selu", "identity"], *head, bias, dtype, random_state=1)
    net.save(tmp_path / "net")
    assert_independent_twin(Network.load(tmp_path / "net"), net)


def test_the_quantile_is_saved_and_pickled(tmp_path):
    net = Network([3, 4, 2], "gelu", "identity", "quantile", quantile=np.float32(0.75))
    net.save(tmp_path / "net")
    higher = net.forward(X) + 1  # each of the two outputs is 1 too low
    for twin in (Network.load(tmp_path / "net"), pickle.loads(pickle.dumps(net))):
        assert twin.score(X, higher).loss == pytest.approx(2 * 0.75)
        assert "quantile=0.75" in repr(twin)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_has_its_own_parameters_and_views_of_them(duplicate, host_backend):
    net = Network([3, 4, 2], backend=host_backend)
    assert_independent_twin(duplicate(net), net)


class Tagged(Network):
    def __init__(self, tag):
        super().__init__([3, 4, 2])
        self.tag = tag


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))]
)
def test_a_copy_keeps_its_class_names_and_attributes(duplicate):
    net = Tagged("first")
    net.feature_names, net._notes = ["a", "b", "c"], {"run": 3}
    twin = duplicate(net)
    assert (type(twin), twin.tag, twin._notes) == (Tagged, "first", {"run": 3})
    assert_independent_twin(twin, net)


def test_a_pickle_names_only_the_class_and_numpys_array(net):
    net.feature_names = np.array(["a", "b", "c"])
    net.predict(X)
    operations = pickletools.genops(pickle.dumps(net, protocol=3))
    assert {argument for opcode, argument, _ in operations if opcode.name == "GLOBAL"} == {
        "numbann Network",
        "numpy ndarray",
        "numpy dtype",
        "numpy._core.multiarray _reconstruct",
    }


def test_load_chooses_the_backend(path):
    assert Network.load(path, backend="numpy").backend == "numpy"


@pytest.mark.parametrize("name", ["model", "model.bin", "modèle 1.npz", "m" * 250])
def test_exactly_the_given_path_is_written_with_no_pickle(net, tmp_path, name):
    net.save(str(tmp_path / name))
    assert os.listdir(tmp_path) == [name]
    with np.load(tmp_path / name, allow_pickle=False) as archive:
        assert sorted(dict(archive)) == ["format_version", "header", "params"]


def test_the_version_1_fixture_opens():
    """Never write this file again: it stands for the files that users have."""
    net = Network.load(Path(__file__).with_name("version_1.npz"))
    assert (net.sizes, net.activation, net.bias) == ((3, 4, 2), ("tanh",), True)
    assert (net.output, net.loss, net.dtype) == ("sigmoid", "squared_error", "float64")
    p = np.arange(-13, 13) / 16
    np.testing.assert_array_equal(net.params, p)
    logits = np.tanh(X @ p[:12].reshape(3, 4) + p[12:16]) @ p[16:24].reshape(4, 2) + p[24:]
    np.testing.assert_allclose(net.forward(X), 1 / (1 + np.exp(-logits)), rtol=1e-12)


def test_the_version_2_fixture_opens():
    """Never write this file again either. It has the network of version 1, with names."""
    old, net = (Network.load(Path(__file__).with_name(f"version_{k}.npz")) for k in (1, 2))
    assert old.feature_names is None
    old.feature_names = ["age", "größe", "票价"]
    assert_independent_twin(net, old)


@pytest.mark.parametrize(
    "names",
    [
        ["", " a ", 'q"\\\n'],
        ["null\0", "\ud800", "é😀"],
        ["é" * storage.LARGEST_HEADER, "b", "c"],
        [f"column {k}" for k in range(100_000)],
    ],
    ids=["punctuation", "unicode", "long", "many"],
)
def test_a_file_keeps_any_names(tmp_path, names):
    net = Network([len(names), 2])
    net.feature_names = names
    net.save(tmp_path / "net")
    assert Network.load(tmp_path / "net").feature_names == tuple(names)


@pytest.mark.parametrize("text", [b'["a", "b"]', b'["a", "b", 3]', b'["a", "a", "b"]', b"["])
def test_names_that_do_not_fit_are_refused(net, path, text):
    net.feature_names = ["a", "b", "c"]
    net.save(path)
    rewrite(path, feature_names=npy(np.frombuffer(text.ljust(len('["a", "b", "c"]')), "u1")))
    with pytest.raises(ValueError, match="damaged"):
        Network.load(path)


def test_further_parts_come_back_to_a_reader_that_knows_them(path):
    parts = {"table": {"levels": ["x", None, 2.5]}, "members": np.arange(6.0).reshape(2, 3)}
    storage.save(path, storage.load(path, [])._replace(parts=parts))
    np.testing.assert_equal(storage.load(path, [*parts, "absent"]).parts, parts)
    with pytest.raises(ValueError, match="also holds table, members: it is another kind of model"):
        Network.load(path)


@pytest.mark.parametrize(
    "parts", [{"labels": np.array([None])}, {f"{k:01000}": 0 for k in range(300)}], ids=len
)
def test_parts_that_could_not_be_read_are_not_written(path, parts):
    old = path.read_bytes()
    with pytest.raises((TypeError, ValueError), match="a model file"):
        storage.save(path, storage.load(path, [])._replace(parts=parts))
    assert path.read_bytes() == old


def test_an_unknown_argument_is_not_passed_over(path):
    rewrite(path, header=header_with(path, sharpness=2))
    with pytest.raises(ValueError, match=r"also holds sharpness.*newer numbann"):
        Network.load(path)


def test_a_file_from_a_big_endian_machine_opens(net, path):
    rewrite(path, params=npy(net.params.astype(">f4")))
    assert_independent_twin(Network.load(path), net)


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            Network.load(path)


def test_a_changed_parameter_fails_the_checksum(net, path):
    content = bytearray(path.read_bytes())
    content[content.index(net.params.tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        Network.load(path)


def test_no_changed_bit_loads_as_another_network(net, path):
    net.feature_names = ["a", "b", "c"]
    net.save(path)
    state = pickle.dumps(Network.load(path))
    for bit in each_changed_bit(path, range(path.stat().st_size)):
        with suppress(ValueError):  # some bits mean nothing to a reader, such as a part's date
            assert pickle.dumps(Network.load(path)) == state, bit


def test_no_changed_bit_in_a_long_part_loads(path):
    """A short part is read whole with its first byte, which checks its checksum by the way."""
    storage.save(path, storage.load(path, [])._replace(parts={"members": np.ones((6, 3000))}))
    forget_shapes(path)
    start = path.read_bytes().rindex(np.lib.format.MAGIC_PREFIX)
    header, a_late_value = range(start, start + 128), start + 100_000
    for _ in each_changed_bit(path, [*header, a_late_value]):
        with pytest.raises(ValueError, match="damaged"):
            storage.load(path, ["members"])


@pytest.mark.parametrize(
    "write",
    [
        lambda file, net: file.write(b"a,b\n1,2\n"),
        lambda file, net: np.save(file, net.params),
        lambda file, net: np.savez(file, params=net.params),
        lambda file, net: pickle.dump(net, file),
    ],
    ids=["text", "npy", "other npz", "pickle"],
)
def test_a_foreign_file_is_refused(net, path, write):
    with path.open("wb") as file:
        write(file, net)
    with pytest.raises(ValueError, match=r"net\.npz is not a numbann model file"):
        Network.load(path)


@pytest.mark.parametrize(
    "params", [np.zeros(25, "float32"), np.zeros(26, "int32"), np.array([None])], ids=repr
)
def test_parameters_that_do_not_fit_the_header_are_refused(path, params):
    rewrite(path, params=npy(params))
    with pytest.raises(ValueError, match="damaged"):
        Network.load(path)


def test_a_newer_file_says_to_upgrade(path):
    rewrite(path, format_version=npy(3), header=b"something else")
    with pytest.raises(ValueError, match=r"version 3, from a newer numbann.*Upgrade"):
        Network.load(path)


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_absurd_sizes_are_refused_before_any_allocation(net, tmp_path):
    net.save(source := tmp_path / "source")
    claims = [
        {"header": header_with(source, sizes=[10**6, 10**6, 2])},
        {"header": header_with(source, sizes=[3, 10**30, 2])},
        {"header": header_with(source, sizes=[16000, 16000, 2])},
        {
            "header": header_with(source, sizes=[16000, 16000, 2], bias=False),
            "params": npy(descr="<f4", shape=(16000 * 16002,)),
        },
        {"params": npy(descr="<f4", shape=(10**12,))},
        {"header": npy(descr="<U500000000", shape=())},
        {"format_version": npy(descr="<i8", shape=(2**31, 2**31))},
    ]
    paths = [tmp_path / str(i) for i in range(len(claims))]
    for path, members in zip(paths, claims, strict=True):
        net.save(path)
        rewrite(path, **members)
    script = """
        import resource, sys
        from numbann import Network

        pages = int(open("/proc/self/statm").read().split()[0])
        resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**26,) * 2)
        for path in sys.argv[1:]:
            try:
                Network.load(path)
            except ValueError as error:
                print(type(error.__cause__).__name__)
    """
    assert python("-c", script, *map(str, paths)).split() == ["ValueError"] * len(claims)


@posix
@pytest.mark.parametrize("killed", [True, False], ids=["killed", "disk full"])
def test_a_save_that_ends_halfway_leaves_the_old_file_whole(path, killed):
    """Past the limit on file size, a write fails, or SIGXFSZ ends the process on the spot."""
    old = path.read_bytes()
    script = [
        "import resource, signal, sys, numbann",
        "net = numbann.Network([300, 300, 2], backend='numpy')",
        f"signal.signal(signal.SIGXFSZ, signal.{'SIG_DFL' if killed else 'SIG_IGN'})",
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))",
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))",
        "net.save(sys.argv[1])",
    ]
    done = subprocess.run([sys.executable, "-c", "\n".join(script), path], capture_output=True)
    assert path.read_bytes() == old
    drafts = [draft.stat().st_size for draft in path.parent.iterdir() if draft != path]
    assert (done.returncode, drafts) == ((-signal.SIGXFSZ, [100_000]) if killed else (1, []))


def test_errors_of_the_file_system_name_the_given_path(net, tmp_path):
    for function in net.save, Network.load:
        with pytest.raises(FileNotFoundError) as caught:
            function(tmp_path / "absent" / "net")
        assert caught.value.filename == str(tmp_path / "absent" / "net")
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match="folder"):
        net.save(tmp_path / "folder")
    assert os.listdir(tmp_path) == ["folder"]


@posix
def test_saving_over_a_file_keeps_its_links_and_its_mode(net, path):
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    net.params[0] = 5
    net.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert Network.load(path).params[0] == 5


@pytest.mark.parametrize("method", ["save", "to_onnx"])
def test_a_read_only_file_is_not_replaced(path, method):
    old = path.read_bytes()
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only") as caught:
        getattr(Network([2, 2]), method)(path)
    assert caught.value.filename == str(path)
    assert path.read_bytes() == old
    assert os.listdir(path.parent) == [path.name]


def test_a_file_that_only_others_may_write_is_not_replaced(net, path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # a test cannot give a file away
    with pytest.raises(PermissionError, match="read-only"):
        net.save(path)


@pytest.mark.skipif(os.name != "nt", reason="only Windows cannot replace an open file")
def test_saving_over_an_open_file_names_that_cause(net, path):
    with path.open("rb"), pytest.raises(PermissionError, match="a program has it open"):
        net.save(path)
    assert os.listdir(path.parent) == [path.name]
