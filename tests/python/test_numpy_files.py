"""The command reads what NumPy writes, and NumPy reads what the command writes."""

import io
import re

import ml_dtypes
import numpy as np
import pytest
from small_models import parse, relu, untyped

CUBE = np.arange(24).reshape(2, 3, 4)
ARRAYS = {
    **{name: CUBE.astype(name) for name in "? i1 u1 <i2 >i2 >u4 <i8 >i8 <f2 >f2 <f4 >f4 >f8".split()},
    "complex": (CUBE * (1 + 2j)).astype(">c8"),
    "fortran": np.asfortranarray(CUBE.astype(">f4")),
    "scalar": np.array(2.5),
    "empty": np.zeros((2, 0, 3), np.float32),
    "unicode": np.array([["a", "é"], ["", "日本語😀"]]),
    "big-endian fortran unicode": np.array([["a", "é"], ["", "日本"]], ">U3").T,
    "bytes": np.array([b"a\0b", b"\xff"]),
    "empty strings": np.array(["", ""]),
}


def npy(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, **options)
    return file.getvalue()


def npz(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


@pytest.fixture
def run_on(command, tmp_path):
    def run(model, contents, flag="--input=x=", status=0):
        (tmp_path / "model.onnx").write_bytes(model)
        name = "in.npz" if contents.startswith(b"PK") else "in.npy"
        (tmp_path / name).write_bytes(contents)
        printed = command("run", "model.onnx", flag + name, "--output", "out.npz", status=status)
        return printed if status else np.load(tmp_path / "out.npz")

    return run


@pytest.mark.parametrize("x", ARRAYS.values(), ids=ARRAYS)
def test_arrays_come_back(run_on, x):
    y = run_on(untyped("Identity"), npy(x))["y"]
    assert (y.shape, y.tolist(), y.dtype.kind) == (x.shape, x.tolist(), x.dtype.kind)
    assert x.dtype.kind in "SU" or y.itemsize == x.itemsize


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_header_version(run_on, version):
    np.testing.assert_array_equal(run_on(untyped("Identity"), npy(CUBE, version=version))["y"], CUBE)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives(run_on, save):
    x = np.arange(1 << 19).reshape(2, -1)
    np.testing.assert_array_equal(run_on(untyped("Identity"), npz(save, x=x), "--inputs=")["y"], x)


def test_nameless_elements_take_the_declared_type(run_on):
    x = np.array([1.5, -2], ml_dtypes.bfloat16)
    y = run_on(parse("g (bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }"), npy(x))["y"]
    assert y.view(ml_dtypes.bfloat16).tolist() == [-1.5, 2]


def test_sequences_are_numbered_arrays(run_on):
    model = parse("g (seq(int64[n]) xs) => (seq(int64[n]) ys) { ys = Identity(xs) }")
    results = run_on(model, npz(**{"xs.0": [1], "xs.1": [2, 3]}), "--inputs=")
    assert {name: array.tolist() for name, array in results.items()} == {"ys.0": [1], "ys.1": [2, 3]}


GOOD = np.ones((2, 2), np.float32)
REFUSED = {
    "float32.*float64": (npy(GOOD.astype(np.float64)), "--input=x="),
    "pickled": (npy(np.array(["a"], object)), "--input=x="),
    "structured": (npy(np.zeros(2, "f4, i4")), "--input=x="),
    "expected 16 bytes, got 13": (npy(GOOD)[:-3], "--input=x="),
    "cut short": (npy(GOOD)[:20], "--input=x="),
    "overflows": (npy(GOOD).replace(b"(2, 2), }" + b" " * 20, b"(99999999999, 99999999999), }"), "--input=x="),
    "zip archive": (npz(x=GOOD), "--input=x="),
    "single .npy": (npy(GOOD), "--inputs="),
    "expected an .npz": (npz(x=GOOD)[:-30], "--inputs="),
    "checksum": (npz(x=GOOD).replace(GOOD.tobytes(), bytes(16)), "--inputs="),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_files_are_refused(run_on, message):
    assert re.search(message, run_on(relu(), *REFUSED[message], status=1))
