"""Builds and runs networks the way a TensorRT program does, with little to write for each test."""

import math

import numpy as np

import camshaft as trt


class Log(trt.ILogger):
    def __init__(self):
        self.lines = []

    def log(self, severity, msg):
        self.lines.append((severity, msg))


class Output(trt.IOutputAllocator):
    def __init__(self, device):
        self.device = device

    def reallocate_output(self, tensor_name, memory, size, alignment):
        self.buffer = trt.DeviceBuffer(size, self.device)
        return self.buffer.ptr

    def notify_shape(self, tensor_name, shape):
        self.shape = tuple(shape)


def randn(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def i32(values):
    return np.array(values, np.int32)


def f32(values):
    return np.array(values, np.float32)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def assert_close(got, want, tolerance=2e-5):
    want = np.asarray(want)
    assert got.shape == want.shape
    if got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
    else:
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol=tolerance, atol=tolerance)


def upload(array, device):
    buffer = trt.DeviceBuffer(array.nbytes, device)
    buffer.copy_from_host(array)
    return buffer


class Net:
    """A network, its builder, and the values of its inputs. Other attributes are the network's."""

    def __init__(self, device):
        self.device, self.log = device, Log()
        self.builder = trt.Builder(self.log)
        self.network = self.builder.create_network(0)
        self.config = self.builder.create_builder_config()
        self.config.device = device
        self.profile = self.builder.create_optimization_profile()
        self.config.add_optimization_profile(self.profile)
        self.feeds = {}

    def __getattr__(self, name):
        return getattr(self.network, name)

    def input(self, array, dynamic=(), name=None):
        name = name or f"x{len(self.feeds)}"
        self.feeds[name] = array
        shape = [-1 if axis in dynamic else size for axis, size in enumerate(array.shape)]
        if dynamic:
            self.profile.set_shape(
                name,
                [max(size, 0) for size in shape],
                array.shape,
                [s if s >= 0 else 2 * n + 4 for s, n in zip(shape, array.shape, strict=True)],
            )
        return self.add_input(name, array.dtype, shape)

    def constant(self, array):
        return self.add_constant(array.shape, array).get_output(0)

    def mark(self, *results):
        """Takes tensors, or layers for all their outputs."""
        for result in results:
            is_tensor = isinstance(result, trt.ITensor)
            for tensor in [result] if is_tensor else map(result.get_output, range(result.num_outputs)):
                self.mark_output(tensor)

    def plan(self, *results):
        self.mark(*results)
        return self.builder.build_serialized_network(self.network, self.config)

    def engine(self, *results):
        return trt.Runtime(self.log, self.device).deserialize_cuda_engine(self.plan(*results))

    def run(self, *results):
        outputs = run(self.engine(*results).create_execution_context(), self.feeds)
        for tensor, output in zip(self.outputs, outputs, strict=True):
            assert trt.nptype(tensor.dtype) == output.dtype
            assert all(size in (-1, actual) for size, actual in zip(tensor.shape, output.shape, strict=True))
        return outputs[0] if len(outputs) == 1 else outputs


def run(context, feeds):
    engine = context.engine
    buffers = {}
    for name, array in feeds.items():
        buffers[name] = upload(array, "cpu" if engine.is_shape_inference_io(name) else engine.device)
        context.set_input_shape(name, array.shape)
        context.set_tensor_address(name, buffers[name])
    outputs = {name: Output(engine.device) for name in engine if name not in feeds}
    for name, output in outputs.items():
        if cache := engine.get_aliased_input_tensor(name):
            output.buffer, output.shape = buffers[cache], feeds[cache].shape
            context.set_tensor_address(name, output.buffer)
        else:
            context.set_output_allocator(name, output)
    context.execute_async_v3(0)
    context.synchronize()
    return [download(output.buffer, output.shape, engine.get_tensor_dtype(name)) for name, output in outputs.items()]


def download(buffer, shape, dtype):
    count = math.prod(shape)
    packed = buffer.copy_to_host(np.empty(math.ceil(count * dtype.itemsize), np.uint8))
    return trt.Weights(dtype, packed.ctypes.data, count).numpy().reshape(shape).copy()


def onnx_oracle(op_type, *inputs, **attributes):
    """What ONNX's reference implementation gives for one operator. None skips an input."""
    from onnx import helper
    from onnx.reference import ReferenceEvaluator

    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    node = helper.make_node(op_type, names, ["y"], **attributes)
    declared = [[helper.make_empty_tensor_value_info(name) for name in side if name] for side in (names, ["y"])]
    model = helper.make_model(helper.make_graph([node], "oracle", *declared))
    return ReferenceEvaluator(model).run(None, {n: v for n, v in zip(names, inputs, strict=True) if n})[0]


RANGES = {trt.int8: (-128, 127), trt.int4: (-8, 7), trt.fp8: (-448, 448), trt.fp4: (-6, 6)}


def quantized(steps, target):
    """The nearest values of `target`, as float32."""
    steps = np.clip(steps, *RANGES[target])
    return np.rint(steps) if target in (trt.int8, trt.int4) else steps.astype(trt.nptype(target)).astype(np.float32)


def spread(per_block, shape):
    for axis, size in enumerate(shape):
        per_block = per_block.repeat(-(-size // per_block.shape[axis]), axis).take(range(size), axis)
    return per_block


def dynamically_quantized(x, block, target, scale_type, global_scale):
    split = [n for size, b in zip(x.shape, block, strict=True) for n in ((1, size) if b < 0 else (size // b, b))]
    scales = abs(x).reshape(split).max(tuple(range(1, len(split), 2))) / (RANGES[target][1] * global_scale)
    if scale_type == trt.e8m0:
        scales = 2 ** np.ceil(np.log2(np.maximum(scales, 2.0**-127)))
    elif scale_type == trt.fp8:
        scales = quantized(scales, trt.fp8)
    divisor = spread(scales * global_scale, x.shape)
    return quantized(np.divide(x, divisor, np.zeros_like(x), where=divisor != 0), target), scales
