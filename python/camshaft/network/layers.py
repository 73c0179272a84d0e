"""The options of each kind of layer. docs/network-layers.md says what they compute."""

from typing import Any

import numpy as np

from camshaft.network import enums
from camshaft.network.enums import LayerType
from camshaft.network.handles import (
    Fixed,
    ILayer,
    InputOption,
    ITensor,
    LayerBase,
    Option,
    flat,
    handle_of,
    type_option,
)
from camshaft.network.values import DataType, Dims, Permutation, as_weights


class IConstantLayer(ILayer, kind=LayerType.CONSTANT):
    shape = Option(Dims)
    weights = Option(flat, write=as_weights)


class IIdentityLayer(ILayer, kind=LayerType.IDENTITY):
    pass


class ICastLayer(ILayer, kind=LayerType.CAST):
    to_type = type_option()


class IShapeLayer(ILayer, kind=LayerType.SHAPE):
    pass


class _FunctionType(Option[Any]):
    """TensorRT's `type` is the function on the layer that an add call returns, and the kind on `get_layer`'s."""

    def __get__(self, layer: LayerBase | None, owner: type) -> Any:
        if isinstance(layer, ILayer) and layer is layer._network._listed_layers.get(layer._handle.index):
            return layer.layer_type
        return super().__get__(layer, owner)


class IActivationLayer(ILayer, kind=LayerType.ACTIVATION):
    type = _FunctionType(enums.ActivationType)
    activation_type = Option(enums.ActivationType, "type")
    alpha = Option(float)
    beta = Option(float)


class IParametricReLULayer(ILayer, kind=LayerType.PARAMETRIC_RELU):
    pass


class IUnaryLayer(ILayer, kind=LayerType.UNARY):
    op = Option(enums.UnaryOperation)


class IElementWiseLayer(ILayer, kind=LayerType.ELEMENTWISE):
    op = Option(enums.ElementWiseOperation)


class ISelectLayer(ILayer, kind=LayerType.SELECT):
    pass


class IScaleLayer(ILayer, kind=LayerType.SCALE):
    mode = Option(enums.ScaleMode)
    shift = Option(flat, write=as_weights)
    scale = Option(flat, write=as_weights)
    power = Option(flat, write=as_weights)
    channel_axis = Option(int)


class IReduceLayer(ILayer, kind=LayerType.REDUCE):
    op = Option(enums.ReduceOperation)
    axes = Option(int)
    keep_dims = Option(bool, write=bool)


class ICumulativeLayer(ILayer, kind=LayerType.CUMULATIVE):
    axis = Option(int)
    exclusive = Option(bool, write=bool)
    reverse = Option(bool, write=bool)
    op = Fixed(enums.CumulativeOperation.SUM)


class ITopKLayer(ILayer, kind=LayerType.TOPK):
    op = Option(enums.TopKOperation)
    k = Option(int)
    axes = Option(int)
    indices_type = type_option()


class ISoftMaxLayer(ILayer, kind=LayerType.SOFTMAX):
    axes = Option(int)


class IRaggedSoftMaxLayer(ILayer, kind=LayerType.RAGGED_SOFTMAX):
    pass


class INormalizationLayer(ILayer, kind=LayerType.NORMALIZATION):
    axes = Option(int)
    epsilon = Option(float)
    num_groups = Option(int)
    compute_precision = Fixed(DataType.FLOAT)
    is_v2 = Option(bool, "is_per_channel")


class ILRNLayer(ILayer, kind=LayerType.LRN):
    window_size = Option(int)
    alpha = Option(float)
    beta = Option(float)
    k = Option(float)


class IMatrixMultiplyLayer(ILayer, kind=LayerType.MATRIX_MULTIPLY):
    op0 = Option(enums.MatrixOperation)
    op1 = Option(enums.MatrixOperation)


class IEinsumLayer(ILayer, kind=LayerType.EINSUM):
    equation = Option(str)


class IPluginV3Layer(ILayer, kind=LayerType.PLUGIN_V3):
    operator_name = Option(str)


class _WindowLayer(ILayer):
    stride_nd = Option(Dims, "stride")
    padding_nd = Option(Dims, "pre_padding", "post_padding")
    pre_padding = Option(Dims)
    post_padding = Option(Dims)
    padding_mode = Option(enums.PaddingMode)


class _FilterLayer(_WindowLayer):
    num_output_maps = Option(int)
    kernel_size_nd = Option(Dims, "kernel_size")
    kernel = Option(flat, write=as_weights)
    bias = Option(flat, write=as_weights)
    dilation_nd = Option(Dims, "dilation")
    num_groups = Option(int)


class IConvolutionLayer(_FilterLayer, kind=LayerType.CONVOLUTION):
    pass


class IDeconvolutionLayer(_FilterLayer, kind=LayerType.DECONVOLUTION):
    pass


class IPoolingLayer(_WindowLayer, kind=LayerType.POOLING):
    type = _FunctionType(enums.PoolingType)
    pooling_type = Option(enums.PoolingType, "type")
    window_size_nd = Option(Dims, "window_size")
    blend_factor = Option(float)
    average_count_excludes_padding = Option(bool, write=bool)


class IResizeLayer(ILayer, kind=LayerType.RESIZE):
    resize_mode = Option(enums.InterpolationMode)
    coordinate_transformation = Option(enums.ResizeCoordinateTransformation)
    selector_for_single_pixel = Option(enums.ResizeSelector)
    nearest_rounding = Option(enums.ResizeRoundMode)
    cubic_coeff = Option(float)
    exclude_outside = Option(bool, write=bool)

    @property
    def shape(self) -> Dims | None:
        shape = self._handle.get("shape")
        return None if shape is None else Dims(shape)

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._set(shape=shape, scales=None)

    @property
    def scales(self) -> Any:
        return self._handle.get("scales")

    @scales.setter
    def scales(self, scales: Any) -> None:
        self._set(shape=None, scales=scales)


class IGridSampleLayer(ILayer, kind=LayerType.GRID_SAMPLE):
    interpolation_mode = Option(enums.InterpolationMode)
    sample_mode = Option(enums.SampleMode)
    align_corners = Option(bool, write=bool)


class IShuffleLayer(ILayer, kind=LayerType.SHUFFLE):
    first_transpose = Option(Permutation)
    reshape_dims = Option(Dims)
    second_transpose = Option(Permutation)
    zero_is_placeholder = Option(bool, write=bool)


class ISliceLayer(ILayer, kind=LayerType.SLICE):
    start = Option(Dims)
    shape = Option(Dims)
    stride = Option(Dims)
    axes = Option(Dims)
    mode = Option(enums.SampleMode)


class IPaddingLayer(ILayer, kind=LayerType.PADDING):
    pre_padding_nd = Option(Dims, "pre_padding")
    post_padding_nd = Option(Dims, "post_padding")


class IConcatenationLayer(ILayer, kind=LayerType.CONCATENATION):
    axis = Option(int)


class ISqueezeLayer(ILayer, kind=LayerType.SQUEEZE):
    pass


class IUnsqueezeLayer(ILayer, kind=LayerType.UNSQUEEZE):
    pass


class IGatherLayer(ILayer, kind=LayerType.GATHER):
    mode = Option(enums.GatherMode)
    axis = Option(int)
    num_elementwise_dims = Option(int)


class IScatterLayer(ILayer, kind=LayerType.SCATTER):
    mode = Option(enums.ScatterMode)
    axis = Option(int)


class IOneHotLayer(ILayer, kind=LayerType.ONE_HOT):
    axis = Option(int)


class IReverseSequenceLayer(ILayer, kind=LayerType.REVERSE_SEQUENCE):
    batch_axis = Option(int)
    sequence_axis = Option(int)


class INonZeroLayer(ILayer, kind=LayerType.NON_ZERO):
    indices_type = type_option()


class _FillParameter(Option[Any]):
    """A number, which stays exact if it is an integer."""

    def __init__(self, index: int, default: float) -> None:
        super().__init__(np.ndarray.item)
        self._index, self._default = index, default

    def __get__(self, layer: LayerBase | None, owner: type) -> Any:
        value = super().__get__(layer, owner)
        return self._default if layer and value is None and layer.get_input(self._index) is None else value


class IFillLayer(ILayer, kind=LayerType.FILL):
    shape = Option(Dims)
    operation = Option(enums.FillOperation)
    to_type = type_option()
    alpha = _FillParameter(1, 0.0)
    beta = _FillParameter(2, 1.0)

    def is_alpha_beta_int64(self) -> bool:
        return isinstance(self.alpha, int) and isinstance(self.beta, int)


class INMSLayer(ILayer, kind=LayerType.NMS):
    bounding_box_format = Option(enums.BoundingBoxFormat)
    topk_box_limit = Option(int)
    indices_type = type_option()


class _QuantizationLayer(ILayer):
    to_type = type_option()
    axis = Option(int)
    block_shape = Option(Dims)


class IQuantizeLayer(_QuantizationLayer, kind=LayerType.QUANTIZE):
    pass


class IDequantizeLayer(_QuantizationLayer, kind=LayerType.DEQUANTIZE):
    pass


class IDynamicQuantizeLayer(_QuantizationLayer, kind=LayerType.DYNAMIC_QUANTIZE):
    block_size = Option(int)
    scale_type = type_option()


class IAttention(LayerBase):
    """Scores are not scaled: scale the query or the key first."""

    norm_op = Option(enums.AttentionNormalizationOp)
    causal = Option(bool, "causal_kind", write=int)
    causal_kind = Option(enums.CausalMaskKind)
    query_form = Option(enums.AttentionIOForm)
    key_value_form = Option(enums.AttentionIOForm)
    normalization_quantize_to_type = type_option()
    num_ranks = Option(int)
    mask = InputOption(3)
    normalization_quantize_scale = InputOption(4)
    query_lengths = InputOption(5)
    key_value_lengths = InputOption(6)
    # Permission to use several kernels, which Camshaft never needs.
    decomposable = False


class IAttentionBoundaryLayer(ILayer):
    pass


class IAttentionInputLayer(IAttentionBoundaryLayer, kind=LayerType.ATTENTION_INPUT):
    @property
    def attention(self) -> IAttention:
        return self._network._attentions[self._handle.index]


class IAttentionOutputLayer(IAttentionBoundaryLayer, kind=LayerType.ATTENTION_OUTPUT):
    @property
    def attention(self) -> IAttention:
        return self._network._attentions[self._handle.index - 1]


class IRotaryEmbeddingLayer(ILayer, kind=LayerType.ROTARY_EMBEDDING):
    interleaved = Option(bool, write=bool)
    rotary_embedding_dim = Option(int)


class IKVCacheUpdateLayer(ILayer, kind=LayerType.KV_CACHE_UPDATE):
    update_form = Option(enums.AttentionIOForm)
    update_lengths = InputOption(3)
    cache_mode = Fixed(enums.KVCacheMode.LINEAR)


class IMoELayer(ILayer, kind=LayerType.MOE):
    activation_type = Option(enums.MoEActType)
    swiglu_param_limit = Option(float)
    swiglu_param_alpha = Option(float)
    swiglu_param_beta = Option(float)
    quantization_to_type = type_option()
    quantization_block_shape = Option(Dims)
    dyn_q_output_scale_type = type_option()

    def set_gated_weights(
        self,
        fc_gate_weights: ITensor,
        fc_up_weights: ITensor,
        fc_down_weights: ITensor,
        activation_type: enums.MoEActType,
    ) -> None:
        self._configure(3, [fc_gate_weights, fc_up_weights, fc_down_weights], activation_type=activation_type)

    def set_gated_biases(self, fc_gate_biases: ITensor, fc_up_biases: ITensor, fc_down_biases: ITensor) -> None:
        self._configure(6, [fc_gate_biases, fc_up_biases, fc_down_biases])

    def set_swiglu_params(self, limit: float, alpha: float, beta: float) -> None:
        self._set(swiglu_param_limit=limit, swiglu_param_alpha=alpha, swiglu_param_beta=beta)

    def set_quantization_static(self, fc_down_activation_scale: ITensor, data_type: DataType) -> None:
        self._configure(9, [fc_down_activation_scale], quantization_to_type=data_type, quantization_block_shape=[])

    def set_quantization_dynamic_dbl_q(
        self,
        fc_down_activation_dbl_q_scale: ITensor,
        data_type: DataType,
        block_shape: Any,
        dyn_q_output_scale_type: DataType,
    ) -> None:
        self._configure(
            9,
            [fc_down_activation_dbl_q_scale],
            quantization_to_type=data_type,
            quantization_block_shape=block_shape,
            dyn_q_output_scale_type=dyn_q_output_scale_type,
        )

    def _configure(self, first_input: int, tensors: list[ITensor], **options: Any) -> None:
        """Changes nothing unless all of it is valid."""
        for tensor in tensors:
            self._network._handle.require_own(handle_of(tensor))
        self._set(**options)
        for index, tensor in enumerate(tensors, first_input):
            self.set_input(index, tensor)


class IDistCollectiveLayer(ILayer, kind=LayerType.DIST_COLLECTIVE):
    operation = Option(enums.CollectiveOperation)
    reduce_operation = Option(enums.ReduceOperation)
    root = Option(int)
    groups = Option(Dims, "group")
    num_ranks = Option(int)


class IAssertionLayer(ILayer, kind=LayerType.ASSERTION):
    message = Option(str)


class IOnnxNodeLayer(ILayer, kind=LayerType.ONNX_NODE):
    """A node that OnnxParser added. Its inputs can be replaced, and its outputs read or marked."""

    @property
    def op_type(self) -> str:
        return str(self._handle.get("op_type"))
