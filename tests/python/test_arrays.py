"""What Python values may go into a run, and what comes out."""

import enum
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from small_models import parse, relu, untyped

import camshaft

GRID = np.arange(24, dtype=np.float32).reshape(4, 6) - 7


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        # As PyTorch does, name the kind of device by an enumeration.
        kind, index = array.__dlpack_device__()
        self.__dlpack_device__ = lambda: (enum.IntEnum("Kind", {"this": kind}).this, index)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


VIEWS = {
    "contiguous": GRID,
    "transposed": GRID.T,
    "stepped": GRID[::2, 1::3],
    "reversed": GRID[::-1, ::-1],
    "empty": GRID[:0],
}
NUMPY_ONLY = {
    "broadcast": np.broadcast_to(GRID[1], (3, 6)),
    "big endian": GRID.astype(">f4"),
    "unaligned and read-only": unaligned(GRID),
    "nested lists": GRID.tolist(),
    "list of rows": list(GRID),
}


@pytest.mark.parametrize("x", (VIEWS | NUMPY_ONLY).values(), ids=VIEWS | NUMPY_ONLY)
def test_any_layout_is_read(device, x):
    y = camshaft.Session(relu(), device).run({"x": x})["y"]
    np.testing.assert_array_equal(y, np.maximum(x, 0).astype(np.float32), strict=True)
    assert y.flags.writeable and y.flags.c_contiguous


@pytest.mark.parametrize("x", VIEWS.values(), ids=VIEWS)
def test_dlpack_is_read(device, x):
    y = camshaft.Session(relu(), device).run({"x": OnlyDLPack(x)})["y"]
    np.testing.assert_array_equal(y, np.maximum(x, 0), strict=True)


def test_results_stay_on_the_device_of_the_inputs(device):
    session = camshaft.Session(relu(), device)
    y = session.run(OnlyDLPack(camshaft.to_device(GRID, device)))["y"]
    assert isinstance(y, np.ndarray if device == "cpu" else camshaft.DeviceArray)
    assert (y.shape, y.dtype) == (GRID.shape, GRID.dtype)
    np.testing.assert_array_equal(np.asarray(session.run(y)["y"]), np.maximum(GRID, 0))


NUMPY_TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 longlong float16 float32 float64 complex64"
ML_TYPES = "bfloat16 float8_e4m3fn float8_e5m2 float4_e2m1fn int4 uint4 int2"


@pytest.mark.parametrize("dtype", NUMPY_TYPES.split() + [getattr(ml_dtypes, name) for name in ML_TYPES.split()])
def test_every_type_comes_back(device, dtype):
    x = np.array([[0, 1], [1, 0]]).astype(dtype)
    y = camshaft.Session(untyped("Identity"), device).run(x)["y"]
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())
    assert not np.shares_memory(x, y)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.array([["a", "é"], ["", "日本"]]).T, [["a", ""], ["é", "日本"]]),
        (np.array([b"a", b"bc"]), ["a", "bc"]),
        (np.array(["a", b"\xff\0"], object), ["a", b"\xff\0"]),
        (np.array(["a", "bc"], np.dtypes.StringDType()), ["a", "bc"]),
        (["a\0", "b"], ["a\0", "b"]),
        ("alone", "alone"),
    ],
)
def test_strings(device, x, expected):
    y = camshaft.Session(untyped("Identity"), device).run({"x": x})["y"]
    assert (y.dtype, y.tolist()) == (object, expected)


def test_python_numbers_take_the_declared_type():
    session = camshaft.Session(parse("g (int32 x) => (int32 y) { y = Neg(x) }"))
    np.testing.assert_array_equal(session.run(3)["y"], np.int32(-3), strict=True)
    with pytest.raises(camshaft.Error, match="int32.*float64"):
        session.run(1.5)
    with pytest.raises(camshaft.Error, match="out of bounds"):
        session.run(2**40)


def test_lists_are_sequences(device):
    model = parse("g (seq(float[n]) xs, float[2] x) => (seq(float[n]) ys) { ys = SequenceInsert(xs, x) }")
    session = camshaft.Session(model, device)
    for members in ([], [[1.0], [2.0, 3.0, 4.0]]):
        ys = session.run({"xs": [np.float32(member) for member in members], "x": [5, 6]})["ys"]
        assert [y.tolist() for y in ys] == [*members, [5, 6]]


def test_none_is_an_empty_optional(device):
    session = camshaft.Session(parse("g (optional(float[1]) x) => (bool y) { y = OptionalHasElement(x) }"), device)
    assert not session.run({"x": None})["y"]
    assert session.run({"x": np.ones(1, np.float32)})["y"]


def test_dicts_are_maps():
    model = parse(
        """g (map(string, float) x) => (seq(map(int64, float)) y) {
            row = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (x)
            y = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 9]> (row)
        }"""
    )
    assert camshaft.Session(model).run({"x": {"b": 2.5}})["y"] == [{7: 0.0, 9: 2.5}]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (object(), "expected an array, got object"),
        ([[1.0], [1.0, 2.0]], "inhomogeneous"),
        (np.array([1, "a"], object), "expected str or bytes, got int"),
        (np.zeros(2, "datetime64[s]"), "datetime64"),
        (["\ud800"], "surrogate"),
    ],
)
def test_what_is_no_array_is_refused_by_name(x, message):
    with pytest.raises(camshaft.Error, match=f"input 'x'.*{message}") as raised:
        camshaft.Session(relu()).run({"x": x})
    assert raised.value.code == camshaft.Code.InvalidArgument


def test_a_run_keeps_no_input_and_results_outlive_the_session(device):
    session = camshaft.Session(relu(), device)
    x = GRID.copy()
    watcher = weakref.ref(x)
    y = session.run(x)["y"]
    x[:] = 99
    del x
    assert watcher() is None
    session.run(-GRID)
    del session
    gc.collect()
    np.testing.assert_array_equal(y, np.maximum(GRID, 0))
