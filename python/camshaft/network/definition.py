"""The network that layers are added to."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from camshaft._core import network as _native
from camshaft.network import enums, layers
from camshaft.network.control_flow import IIfConditional, ILoop, Region
from camshaft.network.diagnostics import log_function
from camshaft.network.handles import ILayer, ITensor, Named, handle_of, native_options
from camshaft.network.values import DataType, as_weights, sizes, type_name

if TYPE_CHECKING:
    from camshaft.network.builder import Builder

L = TypeVar("L", bound=ILayer)


class INetworkDefinition(Named):
    _handle: _native.Network
    _shows_unfused_tensors = False

    def __init__(self, builder: "Builder", flags: int) -> None:
        self._inherit_reporting(builder)
        self.builder, self.flags = builder, flags
        self._handle = _native.Network(log_function(self.logger))
        # One object stands for each tensor, layer and region, so that `is` and dictionaries work on them.
        self._tensors: dict[int, ITensor] = {}
        self._listed_layers: dict[int, ILayer] = {}
        self._attentions: dict[int, layers.IAttention] = {}
        self._regions: list[Region] = []

    def _tensor(self, handle: _native.Tensor) -> ITensor:
        return self._tensors.setdefault(handle.index, ITensor(self, handle))

    def _add(self, cls: type[L], inputs: Sequence[ITensor], region: _native.Region | None = None, **options: Any) -> L:
        values = native_options(cls, options)
        handle = self._handle.add_layer(cls._kind, [handle_of(tensor) for tensor in inputs], values, region)
        layer = cls(self, handle)
        if cls not in (layers.IActivationLayer, layers.IPoolingLayer):
            self._listed_layers[handle.index] = layer
        return layer

    @property
    def num_inputs(self) -> int:
        return self._handle.input_count

    @property
    def num_outputs(self) -> int:
        return self._handle.output_count

    @property
    def num_layers(self) -> int:
        return self._handle.layer_count

    @property
    def inputs(self) -> list[ITensor]:
        return [self.get_input(index) for index in range(self.num_inputs)]

    @property
    def outputs(self) -> list[ITensor]:
        return [self.get_output(index) for index in range(self.num_outputs)]

    def get_flag(self, flag: enums.NetworkDefinitionCreationFlag) -> bool:
        return bool(self.flags >> flag & 1)

    def get_input(self, index: int) -> ITensor:
        return self._tensor(self._handle.input(index))

    def get_output(self, index: int) -> ITensor:
        return self._tensor(self._handle.output(index))

    def get_layer(self, index: int) -> Any:
        handle = self._handle.layer(index)
        return self._listed_layers.setdefault(index, ILayer._classes[handle.kind](self, handle))

    def __len__(self) -> int:
        return self.num_layers

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> Any:
        return self.get_layer(index + len(self) if index < 0 else index)

    def __iter__(self) -> Iterator[Any]:
        return iter([self.get_layer(index) for index in range(len(self))])

    def add_input(self, name: str, dtype: DataType, shape: Any) -> ITensor:
        return self._tensor(self._handle.add_input(name, type_name(dtype), sizes(shape)))

    def mark_output(self, tensor: ITensor) -> None:
        self._handle.mark_output(handle_of(tensor))

    def unmark_output(self, tensor: ITensor) -> None:
        self._handle.unmark_output(handle_of(tensor))

    def mark_output_for_shapes(self, tensor: ITensor) -> bool:
        self._handle.mark_shape_output(handle_of(tensor))
        return True

    def unmark_output_for_shapes(self, tensor: ITensor) -> bool:
        self.unmark_output(tensor)
        return True

    def remove_tensor(self, tensor: ITensor) -> None:
        self._handle.remove_tensor(handle_of(tensor))

    def _own(self, tensor: ITensor) -> _native.Tensor:
        self._handle.require_own(handle_of(tensor))
        return tensor._handle

    def mark_debug(self, tensor: ITensor) -> bool:
        self._own(tensor).is_debug = True
        return True

    def unmark_debug(self, tensor: ITensor) -> bool:
        self._own(tensor).is_debug = False
        return True

    def mark_unfused_tensors_as_debug_tensors(self) -> bool:
        self._shows_unfused_tensors = True
        return True

    def unmark_unfused_tensors_as_debug_tensors(self) -> bool:
        self._shows_unfused_tensors = False
        return True

    def is_debug_tensor(self, tensor: ITensor) -> bool:
        return self._own(tensor).is_debug

    def set_weights_name(self, weights: Any, name: str) -> bool:
        self._handle.set_weights_name(as_weights(weights).numpy(), name)
        return True

    def mark_weights_refittable(self, name: str) -> bool:
        self._handle.set_refittable(name, True)
        return True

    def unmark_weights_refittable(self, name: str) -> bool:
        self._handle.set_refittable(name, False)
        return True

    def are_weights_marked_refittable(self, name: str) -> bool:
        return self._handle.is_refittable(name)

    def add_constant(self, shape: Any, weights: Any) -> layers.IConstantLayer:
        return self._add(layers.IConstantLayer, [], shape=shape, weights=as_weights(weights))

    def add_identity(self, input: ITensor) -> layers.IIdentityLayer:
        return self._add(layers.IIdentityLayer, [input])

    def add_cast(self, input: ITensor, to_type: DataType) -> layers.ICastLayer:
        return self._add(layers.ICastLayer, [input], to_type=to_type)

    def add_shape(self, input: ITensor) -> layers.IShapeLayer:
        return self._add(layers.IShapeLayer, [input])

    def add_activation(self, input: ITensor, type: enums.ActivationType) -> layers.IActivationLayer:
        return self._add(layers.IActivationLayer, [input], type=type)

    def add_parametric_relu(self, input: ITensor, slopes: ITensor) -> layers.IParametricReLULayer:
        return self._add(layers.IParametricReLULayer, [input, slopes])

    def add_unary(self, input: ITensor, op: enums.UnaryOperation) -> layers.IUnaryLayer:
        return self._add(layers.IUnaryLayer, [input], op=op)

    def add_elementwise(
        self, input1: ITensor, input2: ITensor, op: enums.ElementWiseOperation
    ) -> layers.IElementWiseLayer:
        return self._add(layers.IElementWiseLayer, [input1, input2], op=op)

    def add_select(self, condition: ITensor, then_input: ITensor, else_input: ITensor) -> layers.ISelectLayer:
        return self._add(layers.ISelectLayer, [condition, then_input, else_input])

    def add_scale(
        self, input: ITensor, mode: enums.ScaleMode, shift: Any = None, scale: Any = None, power: Any = None
    ) -> layers.IScaleLayer:
        return self.add_scale_nd(input, mode, shift, scale, power)

    def add_scale_nd(
        self,
        input: ITensor,
        mode: enums.ScaleMode,
        shift: Any = None,
        scale: Any = None,
        power: Any = None,
        channel_axis: int | None = None,
    ) -> layers.IScaleLayer:
        shift, scale, power = map(as_weights, (shift, scale, power))
        return self._add(
            layers.IScaleLayer, [input], mode=mode, shift=shift, scale=scale, power=power, channel_axis=channel_axis
        )

    def add_reduce(self, input: ITensor, op: enums.ReduceOperation, axes: int, keep_dims: bool) -> layers.IReduceLayer:
        return self._add(layers.IReduceLayer, [input], op=op, axes=axes, keep_dims=bool(keep_dims))

    def add_cumulative(
        self, input: ITensor, axis: ITensor | int, op: enums.CumulativeOperation, exclusive: bool, reverse: bool
    ) -> layers.ICumulativeLayer:
        inputs, fixed_axis = ([input, axis], None) if isinstance(axis, ITensor) else ([input], axis)
        return self._add(
            layers.ICumulativeLayer, inputs, axis=fixed_axis, exclusive=bool(exclusive), reverse=bool(reverse)
        )

    def add_topk(
        self, input: ITensor, op: enums.TopKOperation, k: int, axes: int, indices_type: DataType = DataType.INT32
    ) -> layers.ITopKLayer:
        return self._add(layers.ITopKLayer, [input], op=op, k=k, axes=axes, indices_type=indices_type)

    def add_softmax(self, input: ITensor) -> layers.ISoftMaxLayer:
        return self._add(layers.ISoftMaxLayer, [input])

    def add_ragged_softmax(self, input: ITensor, bounds: ITensor) -> layers.IRaggedSoftMaxLayer:
        return self._add(layers.IRaggedSoftMaxLayer, [input, bounds])

    def add_normalization(
        self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int
    ) -> layers.INormalizationLayer:
        return self._add(layers.INormalizationLayer, [input, scale, bias], axes=axesMask)

    def add_normalization_v2(
        self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int
    ) -> layers.INormalizationLayer:
        return self._add(layers.INormalizationLayer, [input, scale, bias], axes=axesMask, is_per_channel=True)

    def add_lrn(self, input: ITensor, window: int, alpha: float, beta: float, k: float) -> layers.ILRNLayer:
        return self._add(layers.ILRNLayer, [input], window_size=window, alpha=alpha, beta=beta, k=k)

    def add_matrix_multiply(
        self, input0: ITensor, op0: enums.MatrixOperation, input1: ITensor, op1: enums.MatrixOperation
    ) -> layers.IMatrixMultiplyLayer:
        return self._add(layers.IMatrixMultiplyLayer, [input0, input1], op0=op0, op1=op1)

    def add_plugin(self, inputs: Sequence[ITensor], operator_name: str, **attributes: Any) -> layers.IPluginV3Layer:
        """Calls an operator that `camshaft.load_plugin` has registered."""
        handle = self._handle.add_plugin(operator_name, [handle_of(tensor) for tensor in inputs], attributes)
        layer = self._listed_layers[handle.index] = layers.IPluginV3Layer(self, handle)
        return layer

    def add_einsum(self, inputs: Sequence[ITensor], equation: str) -> layers.IEinsumLayer:
        return self._add(layers.IEinsumLayer, inputs, equation=equation)

    def _add_filter(self, cls: type[L], input: ITensor, maps: int, size: Any, kernel: Any, bias: Any) -> L:
        return self._add(
            cls, [input], num_output_maps=maps, kernel_size=size, kernel=as_weights(kernel), bias=as_weights(bias)
        )

    def add_convolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: Any, kernel: Any = None, bias: Any = None
    ) -> layers.IConvolutionLayer:
        return self._add_filter(layers.IConvolutionLayer, input, num_output_maps, kernel_shape, kernel, bias)

    def add_deconvolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: Any, kernel: Any = None, bias: Any = None
    ) -> layers.IDeconvolutionLayer:
        return self._add_filter(layers.IDeconvolutionLayer, input, num_output_maps, kernel_shape, kernel, bias)

    def add_pooling_nd(self, input: ITensor, type: enums.PoolingType, window_size: Any) -> layers.IPoolingLayer:
        return self._add(layers.IPoolingLayer, [input], type=type, window_size=window_size)

    def add_resize(self, input: ITensor) -> layers.IResizeLayer:
        return self._add(layers.IResizeLayer, [input])

    def add_grid_sample(self, input: ITensor, grid: ITensor) -> layers.IGridSampleLayer:
        return self._add(layers.IGridSampleLayer, [input, grid])

    def add_shuffle(self, input: ITensor) -> layers.IShuffleLayer:
        return self._add(layers.IShuffleLayer, [input])

    def add_slice(self, input: ITensor, start: Any, shape: Any, stride: Any) -> layers.ISliceLayer:
        return self._add(layers.ISliceLayer, [input], start=start, shape=shape, stride=stride)

    def add_padding_nd(self, input: ITensor, pre_padding: Any, post_padding: Any) -> layers.IPaddingLayer:
        return self._add(layers.IPaddingLayer, [input], pre_padding=pre_padding, post_padding=post_padding)

    def add_concatenation(self, inputs: Sequence[ITensor]) -> layers.IConcatenationLayer:
        return self._add(layers.IConcatenationLayer, inputs)

    def add_squeeze(self, input: ITensor, axes: ITensor) -> layers.ISqueezeLayer:
        return self._add(layers.ISqueezeLayer, [input, axes])

    def add_unsqueeze(self, input: ITensor, axes: ITensor) -> layers.IUnsqueezeLayer:
        return self._add(layers.IUnsqueezeLayer, [input, axes])

    def add_gather(self, input: ITensor, indices: ITensor, axis: int) -> layers.IGatherLayer:
        return self._add(layers.IGatherLayer, [input, indices], axis=axis)

    def add_gather_v2(self, input: ITensor, indices: ITensor, mode: enums.GatherMode) -> layers.IGatherLayer:
        return self._add(layers.IGatherLayer, [input, indices], mode=mode)

    def add_scatter(
        self, data: ITensor, indices: ITensor, updates: ITensor, mode: enums.ScatterMode
    ) -> layers.IScatterLayer:
        return self._add(layers.IScatterLayer, [data, indices, updates], mode=mode)

    def add_one_hot(self, indices: ITensor, values: ITensor, depth: ITensor, axis: int) -> layers.IOneHotLayer:
        return self._add(layers.IOneHotLayer, [indices, values, depth], axis=axis)

    def add_reverse_sequence(self, input: ITensor, sequence_lens: ITensor) -> layers.IReverseSequenceLayer:
        return self._add(layers.IReverseSequenceLayer, [input, sequence_lens])

    def add_non_zero(self, input: ITensor, indices_type: DataType = DataType.INT32) -> layers.INonZeroLayer:
        return self._add(layers.INonZeroLayer, [input], indices_type=indices_type)

    def add_fill(
        self, shape: Any, op: enums.FillOperation, output_type: DataType = DataType.FLOAT
    ) -> layers.IFillLayer:
        return self._add(layers.IFillLayer, [], shape=shape, operation=op, to_type=output_type)

    def add_nms(
        self,
        boxes: ITensor,
        scores: ITensor,
        max_output_boxes_per_class: ITensor,
        indices_type: DataType = DataType.INT32,
    ) -> layers.INMSLayer:
        return self._add(layers.INMSLayer, [boxes, scores, max_output_boxes_per_class], indices_type=indices_type)

    def add_quantize(
        self, input: ITensor, scale: ITensor, output_type: DataType = DataType.INT8
    ) -> layers.IQuantizeLayer:
        return self._add(layers.IQuantizeLayer, [input, scale], to_type=output_type)

    def add_dequantize(
        self, input: ITensor, scale: ITensor, output_type: DataType = DataType.FLOAT
    ) -> layers.IDequantizeLayer:
        return self._add(layers.IDequantizeLayer, [input, scale], to_type=output_type)

    def add_dynamic_quantize(
        self,
        input: ITensor,
        axis: int,
        block_size: int,
        output_type: DataType = DataType.FP4,
        scale_type: DataType = DataType.FP8,
    ) -> layers.IDynamicQuantizeLayer:
        return self._add(
            layers.IDynamicQuantizeLayer,
            [input],
            axis=axis,
            block_size=block_size,
            to_type=output_type,
            scale_type=scale_type,
        )

    def add_dynamic_quantize_v2(
        self,
        input: ITensor,
        block_shape: Any,
        output_type: DataType = DataType.FP4,
        scale_type: DataType = DataType.FP8,
    ) -> layers.IDynamicQuantizeLayer:
        return self._add(
            layers.IDynamicQuantizeLayer, [input], block_shape=block_shape, to_type=output_type, scale_type=scale_type
        )

    def add_attention(
        self, query: ITensor, key: ITensor, value: ITensor, norm_op: enums.AttentionNormalizationOp, causal: bool
    ) -> layers.IAttention:
        return self.add_attention_v2(query, key, value, norm_op, enums.CausalMaskKind(int(causal)))

    def add_attention_v2(
        self,
        query: ITensor,
        key: ITensor,
        value: ITensor,
        norm_op: enums.AttentionNormalizationOp,
        causal_kind: enums.CausalMaskKind,
    ) -> layers.IAttention:
        layer = self._add(layers.IAttentionInputLayer, [query, key, value], norm_op=norm_op, causal_kind=causal_kind)
        return self._attentions.setdefault(layer._handle.index, layers.IAttention(self, layer._handle))

    def add_rotary_embedding(
        self,
        input: ITensor,
        cos_cache: ITensor,
        sin_cache: ITensor,
        interleaved: bool = False,
        rotary_embedding_dim: int = 0,
    ) -> layers.IRotaryEmbeddingLayer:
        inputs = [input, cos_cache, sin_cache]
        return self._add(
            layers.IRotaryEmbeddingLayer,
            inputs,
            interleaved=bool(interleaved),
            rotary_embedding_dim=rotary_embedding_dim,
        )

    def add_kv_cache_update(
        self,
        cache: ITensor,
        update: ITensor,
        write_indices: ITensor,
        cache_mode: enums.KVCacheMode = enums.KVCacheMode.LINEAR,
    ) -> layers.IKVCacheUpdateLayer:
        return self._add(layers.IKVCacheUpdateLayer, [cache, update, write_indices])

    def add_moe(
        self, hidden_states: ITensor, selected_experts_for_tokens: ITensor, scores_for_selected_experts: ITensor
    ) -> layers.IMoELayer:
        return self._add(layers.IMoELayer, [hidden_states, selected_experts_for_tokens, scores_for_selected_experts])

    def add_dist_collective(
        self,
        input: ITensor,
        dist_collective_op: enums.CollectiveOperation,
        reduce_op: enums.ReduceOperation,
        root: int = -1,
        groups: Sequence[int] | None = None,
    ) -> layers.IDistCollectiveLayer:
        return self._add(
            layers.IDistCollectiveLayer,
            [input],
            operation=dist_collective_op,
            reduce_operation=reduce_op,
            root=root,
            group=groups or [],
        )

    def add_assertion(self, condition: ITensor, message: str) -> layers.IAssertionLayer:
        return self._add(layers.IAssertionLayer, [condition], message=message)

    def add_loop(self) -> ILoop:
        return ILoop(self, self._handle.add_region(True))

    def add_if_conditional(self) -> IIfConditional:
        return IIfConditional(self, self._handle.add_region(False))
