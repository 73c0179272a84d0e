// The options of each kind of layer. A comment lists the layer's inputs in order, with optional ones in brackets.
// An option that an input can replace is empty while that input is set. docs/network-layers.md has the formulas.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "camshaft/tensor.h"

namespace camshaft {

/// Numbered as in TensorRT, whose plugin kinds leave gaps.
enum class LayerKind : uint8_t {
  // clang-format off
  kConvolution, kCast, kActivation, kPooling, kLrn, kScale, kSoftmax, kDeconvolution, kConcatenation, kElementwise,
  kUnary = 11, kPadding, kShuffle, kReduce, kTopK, kGather, kMatrixMultiply, kRaggedSoftmax, kConstant, kIdentity,
  kSlice = 22, kShape, kParametricRelu, kResize, kTripLimit, kRecurrence, kIterator, kLoopOutput, kSelect, kFill,
  kQuantize, kDequantize, kCondition, kConditionalInput, kConditionalOutput, kScatter, kEinsum, kAssertion, kOneHot,
  kNonZero, kGridSample, kNms, kReverseSequence, kNormalization,
  kSqueeze = 47, kUnsqueeze, kCumulative, kDynamicQuantize, kAttentionInput, kAttentionOutput, kRotaryEmbedding,
  kKvCacheUpdate, kMoe, kDistCollective,
  /// A node that OnnxParser added.
  kOnnxNode = 100,
  // clang-format on
};

namespace layers {

// clang-format off
enum class ActivationType : uint8_t {
  kRelu, kSigmoid, kTanh, kLeakyRelu, kElu, kSelu, kSoftsign, kSoftplus, kClip, kHardSigmoid, kScaledTanh,
  kThresholdedRelu, kGeluErf, kGeluTanh,
};
enum class UnaryOperation : uint8_t {
  kExp, kLog, kSqrt, kRecip, kAbs, kNeg, kSin, kCos, kTan, kSinh, kCosh, kAsin, kAcos, kAtan, kAsinh, kAcosh, kAtanh,
  kCeil, kFloor, kErf, kNot, kSign, kRound, kIsInf, kIsNan,
};
enum class ElementwiseOperation : uint8_t {
  kSum, kProd, kMax, kMin, kSub, kDiv, kPow, kFloorDiv, kAnd, kOr, kXor, kEqual, kGreater, kLess,
};
enum class CollectiveOperation : uint8_t {
  kAllReduce, kAllGather, kBroadcast, kReduce, kReduceScatter, kAllToAll, kGather, kScatter,
};
// clang-format on
enum class ScaleMode : uint8_t { kUniform, kChannel, kElementwise };
enum class ReduceOperation : uint8_t { kSum, kProd, kMax, kMin, kAvg, kNone };
enum class TopKOperation : uint8_t { kMax, kMin };
enum class MatrixOperation : uint8_t { kNone, kTranspose, kVector };
enum class PaddingMode : uint8_t { kExplicitRoundDown, kExplicitRoundUp, kSameUpper, kSameLower };
enum class PoolingType : uint8_t { kMax, kAverage, kMaxAverageBlend };
enum class InterpolationMode : uint8_t { kNearest, kLinear, kCubic };
enum class ResizeCoordinates : uint8_t { kAlignCorners, kAsymmetric, kHalfPixel };
enum class ResizeSelector : uint8_t { kFormula, kUpper };
enum class ResizeRounding : uint8_t { kHalfUp, kHalfDown, kFloor, kCeil };
enum class SampleMode : uint8_t { kStrictBounds, kWrap, kClamp, kFill, kReflect };
enum class GatherMode : uint8_t { kDefault, kElement, kNd };
enum class ScatterMode : uint8_t { kElement, kNd };
enum class FillOperation : uint8_t { kLinspace, kRandomUniform, kRandomNormal };
enum class BoxFormat : uint8_t { kCornerPairs, kCenterSizes };
enum class AttentionNormalization : uint8_t { kNone, kSoftmax };
enum class CausalMask : uint8_t { kNone, kUpperLeft, kLowerRight };
/// [batch, heads, tokens, size], or [tokens of all sequences, heads, size].
enum class SequenceForm : uint8_t { kPadded, kPacked };
enum class MoeActivation : uint8_t { kNone, kSilu };
enum class TripLimitKind : uint8_t { kCount, kWhile };
enum class LoopOutputKind : uint8_t { kLastValue, kConcatenate, kReverse };

/// Bit i stands for axis i.
using AxesMask = int64_t;

/// No inputs.
struct Constant {
  static constexpr LayerKind kKind = LayerKind::kConstant;
  Sizes shape;
  Tensor weights;
};

/// x.
struct Identity {
  static constexpr LayerKind kKind = LayerKind::kIdentity;
};

/// x.
struct Cast {
  static constexpr LayerKind kKind = LayerKind::kCast;
  DType to_type = DType::kF32;
};

/// x.
struct ShapeOf {
  static constexpr LayerKind kKind = LayerKind::kShape;
};

/// x.
struct Activation {
  static constexpr LayerKind kKind = LayerKind::kActivation;
  ActivationType type = ActivationType::kRelu;
  /// Absent means ONNX's default for the function.
  std::optional<double> alpha;
  std::optional<double> beta;
};

/// x, slopes.
struct ParametricRelu {
  static constexpr LayerKind kKind = LayerKind::kParametricRelu;
};

/// x.
struct Unary {
  static constexpr LayerKind kKind = LayerKind::kUnary;
  UnaryOperation op = UnaryOperation::kExp;
};

/// a, b.
struct Elementwise {
  static constexpr LayerKind kKind = LayerKind::kElementwise;
  ElementwiseOperation op = ElementwiseOperation::kSum;
};

/// condition, then, else.
struct Select {
  static constexpr LayerKind kKind = LayerKind::kSelect;
};

/// x.
struct Scale {
  static constexpr LayerKind kKind = LayerKind::kScale;
  ScaleMode mode = ScaleMode::kUniform;
  Tensor shift;
  Tensor scale;
  Tensor power;
  /// Absent means max(0, rank - 3).
  std::optional<int64_t> channel_axis;
};

/// x.
struct Reduce {
  static constexpr LayerKind kKind = LayerKind::kReduce;
  ReduceOperation op = ReduceOperation::kSum;
  AxesMask axes = 0;
  bool keep_dims = false;
};

/// x, [axis]. The running sum.
struct Cumulative {
  static constexpr LayerKind kKind = LayerKind::kCumulative;
  std::optional<int64_t> axis;
  bool exclusive = false;
  bool reverse = false;
};

/// x, [k]. Gives values and indices.
struct TopK {
  static constexpr LayerKind kKind = LayerKind::kTopK;
  TopKOperation op = TopKOperation::kMax;
  std::optional<int64_t> k;
  AxesMask axes = 0;
  DType indices_type = DType::kI32;
};

/// x.
struct Softmax {
  static constexpr LayerKind kKind = LayerKind::kSoftmax;
  /// Absent means axis max(0, rank - 3).
  std::optional<AxesMask> axes;
};

/// x, bounds.
struct RaggedSoftmax {
  static constexpr LayerKind kKind = LayerKind::kRaggedSoftmax;
};

/// x, scale, bias.
struct Normalization {
  static constexpr LayerKind kKind = LayerKind::kNormalization;
  AxesMask axes = 0;
  double epsilon = 1e-5;
  int64_t num_groups = 1;
  /// With groups, scale and bias have one value per channel rather than per group.
  bool is_per_channel = false;
};

/// x.
struct Lrn {
  static constexpr LayerKind kKind = LayerKind::kLrn;
  int64_t window_size = 1;
  double alpha = 1e-4;
  double beta = 0.75;
  double k = 1;
};

/// a, b.
struct MatrixMultiply {
  static constexpr LayerKind kKind = LayerKind::kMatrixMultiply;
  MatrixOperation op0 = MatrixOperation::kNone;
  MatrixOperation op1 = MatrixOperation::kNone;
};

/// One or more operands.
struct Einsum {
  static constexpr LayerKind kKind = LayerKind::kEinsum;
  std::string equation;
};

/// x, [kernel], [bias]. Lists have one entry per spatial axis, or none for the default.
template <LayerKind Kind>
struct ConvolutionOf {
  static constexpr LayerKind kKind = Kind;
  int64_t num_output_maps = 0;
  Sizes kernel_size;
  Tensor kernel;
  Tensor bias;
  Sizes stride;
  Sizes dilation;
  Sizes pre_padding;
  Sizes post_padding;
  PaddingMode padding_mode = PaddingMode::kExplicitRoundDown;
  int64_t num_groups = 1;
};
using Convolution = ConvolutionOf<LayerKind::kConvolution>;
using Deconvolution = ConvolutionOf<LayerKind::kDeconvolution>;

/// x.
struct Pooling {
  static constexpr LayerKind kKind = LayerKind::kPooling;
  PoolingType type = PoolingType::kMax;
  Sizes window_size;
  Sizes stride;
  Sizes pre_padding;
  Sizes post_padding;
  PaddingMode padding_mode = PaddingMode::kExplicitRoundDown;
  double blend_factor = 0;
  bool average_count_excludes_padding = true;
};

/// x, [shape]. At most one of `shape` and `scales` may be given.
struct Resize {
  static constexpr LayerKind kKind = LayerKind::kResize;
  std::optional<Sizes> shape;
  std::optional<std::vector<double>> scales;
  InterpolationMode resize_mode = InterpolationMode::kNearest;
  ResizeCoordinates coordinate_transformation = ResizeCoordinates::kAsymmetric;
  ResizeSelector selector_for_single_pixel = ResizeSelector::kFormula;
  ResizeRounding nearest_rounding = ResizeRounding::kFloor;
  double cubic_coeff = -0.75;
  bool exclude_outside = false;
};

/// x, grid.
struct GridSample {
  static constexpr LayerKind kKind = LayerKind::kGridSample;
  InterpolationMode interpolation_mode = InterpolationMode::kLinear;
  SampleMode sample_mode = SampleMode::kFill;
  bool align_corners = false;
};

/// x, [reshape_dims].
struct Shuffle {
  static constexpr LayerKind kKind = LayerKind::kShuffle;
  Sizes first_transpose;
  std::optional<Sizes> reshape_dims;
  Sizes second_transpose;
  bool zero_is_placeholder = true;
};

/// x, [start], [shape], [stride], [fill value], [axes].
struct Slice {
  static constexpr LayerKind kKind = LayerKind::kSlice;
  std::optional<Sizes> start;
  std::optional<Sizes> shape;
  std::optional<Sizes> stride;
  std::optional<Sizes> axes;
  SampleMode mode = SampleMode::kStrictBounds;
};

/// x. The amounts are for its last axes.
struct Padding {
  static constexpr LayerKind kKind = LayerKind::kPadding;
  Sizes pre_padding;
  Sizes post_padding;
};

/// One or more parts.
struct Concatenation {
  static constexpr LayerKind kKind = LayerKind::kConcatenation;
  /// Absent means max(0, rank - 3).
  std::optional<int64_t> axis;
};

/// x, axes.
struct Squeeze {
  static constexpr LayerKind kKind = LayerKind::kSqueeze;
};

/// x, axes.
struct Unsqueeze {
  static constexpr LayerKind kKind = LayerKind::kUnsqueeze;
};

/// data, indices.
struct Gather {
  static constexpr LayerKind kKind = LayerKind::kGather;
  GatherMode mode = GatherMode::kDefault;
  int64_t axis = 0;
  int64_t num_elementwise_dims = 0;
};

/// data, indices, updates.
struct Scatter {
  static constexpr LayerKind kKind = LayerKind::kScatter;
  ScatterMode mode = ScatterMode::kElement;
  int64_t axis = 0;
};

/// indices, values, depth.
struct OneHot {
  static constexpr LayerKind kKind = LayerKind::kOneHot;
  int64_t axis = -1;
};

/// x, lengths.
struct ReverseSequence {
  static constexpr LayerKind kKind = LayerKind::kReverseSequence;
  int64_t batch_axis = 1;
  int64_t sequence_axis = 0;
};

/// x.
struct NonZero {
  static constexpr LayerKind kKind = LayerKind::kNonZero;
  DType indices_type = DType::kI32;
};

/// [shape], [alpha], [beta].
struct Fill {
  static constexpr LayerKind kKind = LayerKind::kFill;
  std::optional<Sizes> shape;
  FillOperation operation = FillOperation::kLinspace;
  DType to_type = DType::kF32;
  /// Scalars of any type, so that 64-bit integers stay exact. Empty means 0 and 1.
  Tensor alpha;
  Tensor beta;
};

/// boxes, scores, most per class, [IoU threshold], [score threshold]. Gives the kept boxes and their number.
struct Nms {
  static constexpr LayerKind kKind = LayerKind::kNms;
  BoxFormat bounding_box_format = BoxFormat::kCornerPairs;
  int64_t topk_box_limit = 5000;
  DType indices_type = DType::kI32;
};

/// x, scale, [zero point].
template <LayerKind Kind, DType DefaultType>
struct QuantizationOf {
  static constexpr LayerKind kKind = Kind;
  DType to_type = DefaultType;
  /// Of a scale of rank 1. -1 means none.
  int64_t axis = -1;
  /// For a scale of x's rank, where -1 is a whole axis. Empty means that it follows from the two shapes.
  Sizes block_shape;
};
using Quantize = QuantizationOf<LayerKind::kQuantize, DType::kI8>;
using Dequantize = QuantizationOf<LayerKind::kDequantize, DType::kF32>;

/// x, [global scale]. Gives the quantized values and their scales.
struct DynamicQuantize {
  static constexpr LayerKind kKind = LayerKind::kDynamicQuantize;
  /// Empty means blocks of `block_size` along `axis`.
  Sizes block_shape;
  int64_t axis = -1;
  int64_t block_size = 16;
  DType to_type = DType::kF4E2M1;
  DType scale_type = DType::kF8E4M3;
};

/// Scores are not scaled: scale the query or the key first.
struct Attention {
  static constexpr LayerKind kKind = LayerKind::kAttentionInput;
  enum Input : uint8_t { kQuery, kKey, kValue, kMask, kQuantizeScale, kQueryLengths, kKeyValueLengths };
  AttentionNormalization norm_op = AttentionNormalization::kSoftmax;
  CausalMask causal_kind = CausalMask::kNone;
  SequenceForm query_form = SequenceForm::kPadded;
  SequenceForm key_value_form = SequenceForm::kPadded;
  /// What the normalized scores are rounded to. float32 means that they are not.
  DType normalization_quantize_to_type = DType::kF32;
  /// How many ranks hold a piece each of the sequence.
  int64_t num_ranks = 1;
};

/// Follows each Attention in the list of layers, and shares its output.
struct AttentionOutput {
  static constexpr LayerKind kKind = LayerKind::kAttentionOutput;
};

/// x, cosines, sines, [positions].
struct RotaryEmbedding {
  static constexpr LayerKind kKind = LayerKind::kRotaryEmbedding;
  bool interleaved = false;
  /// 0 means the whole of the last axis.
  int64_t rotary_embedding_dim = 0;
};

/// cache, update, write indices, [update lengths].
struct KvCacheUpdate {
  static constexpr LayerKind kKind = LayerKind::kKvCacheUpdate;
  SequenceForm update_form = SequenceForm::kPadded;
};

struct Moe {
  static constexpr LayerKind kKind = LayerKind::kMoe;
  enum Input : uint8_t { kHidden, kExperts, kScores, kGate, kUp, kDown, kGateBias, kUpBias, kDownBias, kScale };
  MoeActivation activation_type = MoeActivation::kNone;
  double swiglu_param_limit = std::numeric_limits<double>::infinity();
  double swiglu_param_alpha = 1;
  double swiglu_param_beta = 0;
  /// What the operand of the down product is rounded to. float32 means that it is not.
  DType quantization_to_type = DType::kF32;
  /// Empty means that input kScale is the scale. Otherwise scales are computed per block, and it is the global one.
  Sizes quantization_block_shape;
  DType dyn_q_output_scale_type = DType::kF32;
};

/// x.
struct DistCollective {
  static constexpr LayerKind kKind = LayerKind::kDistCollective;
  CollectiveOperation operation = CollectiveOperation::kAllReduce;
  ReduceOperation reduce_operation = ReduceOperation::kNone;
  /// A position in the group, or -1 where the operation has no root.
  int64_t root = -1;
  /// The ranks that take part, in order. Empty means all.
  Sizes group;
  int64_t num_ranks = 1;
};

/// condition.
struct Assertion {
  static constexpr LayerKind kKind = LayerKind::kAssertion;
  std::string message;
};

// NetworkLoop and Conditional add the rest.

/// limit.
struct TripLimit {
  static constexpr LayerKind kKind = LayerKind::kTripLimit;
  TripLimitKind kind = TripLimitKind::kCount;
};

/// initial value, next value.
struct Recurrence {
  static constexpr LayerKind kKind = LayerKind::kRecurrence;
};

/// x.
struct Iterator {
  static constexpr LayerKind kKind = LayerKind::kIterator;
  int64_t axis = 0;
  bool reverse = false;
};

/// x, [length].
struct LoopOutput {
  static constexpr LayerKind kKind = LayerKind::kLoopOutput;
  LoopOutputKind kind = LoopOutputKind::kLastValue;
  int64_t axis = 0;
};

/// condition.
struct Condition {
  static constexpr LayerKind kKind = LayerKind::kCondition;
};

/// x.
struct ConditionalInput {
  static constexpr LayerKind kKind = LayerKind::kConditionalInput;
};

/// value if true, value if false.
struct ConditionalOutput {
  static constexpr LayerKind kKind = LayerKind::kConditionalOutput;
};

}  // namespace layers
}  // namespace camshaft
