"""Enumerations, with TensorRT's names and numbers. camshaft/layers.h has the same numbers."""

from enum import IntEnum


class NamedEnum(IntEnum):
    """Prints as TensorRT's do, such as "DataType.FLOAT"."""

    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __format__(self, format_spec: str) -> str:
        return format(str(self), format_spec)


class LayerType(NamedEnum):
    CONVOLUTION = 0
    CAST = 1
    ACTIVATION = 2
    POOLING = 3
    LRN = 4
    SCALE = 5
    SOFTMAX = 6
    DECONVOLUTION = 7
    CONCATENATION = 8
    ELEMENTWISE = 9
    PLUGIN = 10
    UNARY = 11
    PADDING = 12
    SHUFFLE = 13
    REDUCE = 14
    TOPK = 15
    GATHER = 16
    MATRIX_MULTIPLY = 17
    RAGGED_SOFTMAX = 18
    CONSTANT = 19
    IDENTITY = 20
    PLUGIN_V2 = 21
    SLICE = 22
    SHAPE = 23
    PARAMETRIC_RELU = 24
    RESIZE = 25
    TRIP_LIMIT = 26
    RECURRENCE = 27
    ITERATOR = 28
    LOOP_OUTPUT = 29
    SELECT = 30
    FILL = 31
    QUANTIZE = 32
    DEQUANTIZE = 33
    CONDITION = 34
    CONDITIONAL_INPUT = 35
    CONDITIONAL_OUTPUT = 36
    SCATTER = 37
    EINSUM = 38
    ASSERTION = 39
    ONE_HOT = 40
    NON_ZERO = 41
    GRID_SAMPLE = 42
    NMS = 43
    REVERSE_SEQUENCE = 44
    NORMALIZATION = 45
    PLUGIN_V3 = 46
    SQUEEZE = 47
    UNSQUEEZE = 48
    CUMULATIVE = 49
    DYNAMIC_QUANTIZE = 50
    ATTENTION_INPUT = 51
    ATTENTION_OUTPUT = 52
    ROTARY_EMBEDDING = 53
    KV_CACHE_UPDATE = 54
    KVCACHE_UPDATE = 54
    MOE = 55
    DIST_COLLECTIVE = 56
    ONNX_NODE = 100


class NetworkDefinitionCreationFlag(NamedEnum):
    """Every network has both properties, whatever its flags."""

    EXPLICIT_BATCH = 0
    STRONGLY_TYPED = 1


class TensorFormat(NamedEnum):
    LINEAR = 0
    CHW2 = 1
    HWC8 = 2
    CHW4 = 3
    CHW16 = 4
    CHW32 = 5
    DHWC8 = 6
    CDHW32 = 7
    HWC = 8
    DLA_LINEAR = 9
    DLA_HWC4 = 10
    HWC16 = 11
    DHWC = 12


class TensorLocation(NamedEnum):
    DEVICE = 0
    HOST = 1


class ActivationType(NamedEnum):
    RELU = 0
    SIGMOID = 1
    TANH = 2
    LEAKY_RELU = 3
    ELU = 4
    SELU = 5
    SOFTSIGN = 6
    SOFTPLUS = 7
    CLIP = 8
    HARD_SIGMOID = 9
    SCALED_TANH = 10
    THRESHOLDED_RELU = 11
    GELU_ERF = 12
    GELU_TANH = 13


class UnaryOperation(NamedEnum):
    EXP = 0
    LOG = 1
    SQRT = 2
    RECIP = 3
    ABS = 4
    NEG = 5
    SIN = 6
    COS = 7
    TAN = 8
    SINH = 9
    COSH = 10
    ASIN = 11
    ACOS = 12
    ATAN = 13
    ASINH = 14
    ACOSH = 15
    ATANH = 16
    CEIL = 17
    FLOOR = 18
    ERF = 19
    NOT = 20
    SIGN = 21
    ROUND = 22
    ISINF = 23
    ISNAN = 24


class ElementWiseOperation(NamedEnum):
    SUM = 0
    PROD = 1
    MAX = 2
    MIN = 3
    SUB = 4
    DIV = 5
    POW = 6
    FLOOR_DIV = 7
    AND = 8
    OR = 9
    XOR = 10
    EQUAL = 11
    GREATER = 12
    LESS = 13


class ScaleMode(NamedEnum):
    UNIFORM = 0
    CHANNEL = 1
    ELEMENTWISE = 2


class ReduceOperation(NamedEnum):
    SUM = 0
    PROD = 1
    MAX = 2
    MIN = 3
    AVG = 4
    NONE = 5


class CumulativeOperation(NamedEnum):
    SUM = 0


class TopKOperation(NamedEnum):
    MAX = 0
    MIN = 1


class MatrixOperation(NamedEnum):
    NONE = 0
    TRANSPOSE = 1
    VECTOR = 2


class PaddingMode(NamedEnum):
    EXPLICIT_ROUND_DOWN = 0
    EXPLICIT_ROUND_UP = 1
    SAME_UPPER = 2
    SAME_LOWER = 3


class PoolingType(NamedEnum):
    MAX = 0
    AVERAGE = 1
    MAX_AVERAGE_BLEND = 2


class InterpolationMode(NamedEnum):
    NEAREST = 0
    LINEAR = 1
    CUBIC = 2


class ResizeCoordinateTransformation(NamedEnum):
    ALIGN_CORNERS = 0
    ASYMMETRIC = 1
    HALF_PIXEL = 2


class ResizeSelector(NamedEnum):
    FORMULA = 0
    UPPER = 1


class ResizeRoundMode(NamedEnum):
    HALF_UP = 0
    HALF_DOWN = 1
    FLOOR = 2
    CEIL = 3


class SampleMode(NamedEnum):
    STRICT_BOUNDS = 0
    WRAP = 1
    CLAMP = 2
    FILL = 3
    REFLECT = 4


class GatherMode(NamedEnum):
    DEFAULT = 0
    ELEMENT = 1
    ND = 2


class ScatterMode(NamedEnum):
    ELEMENT = 0
    ND = 1


class FillOperation(NamedEnum):
    LINSPACE = 0
    RANDOM_UNIFORM = 1
    RANDOM_NORMAL = 2


class BoundingBoxFormat(NamedEnum):
    CORNER_PAIRS = 0
    CENTER_SIZES = 1


class AttentionNormalizationOp(NamedEnum):
    NONE = 0
    SOFTMAX = 1


class CausalMaskKind(NamedEnum):
    NONE = 0
    UPPER_LEFT = 1
    LOWER_RIGHT = 2


class AttentionIOForm(NamedEnum):
    PADDED_BHND = 0
    PACKED_NHD = 1


class KVCacheMode(NamedEnum):
    LINEAR = 0


class MoEActType(NamedEnum):
    NONE = 0
    SILU = 1


class CollectiveOperation(NamedEnum):
    ALL_REDUCE = 0
    ALL_GATHER = 1
    BROADCAST = 2
    REDUCE = 3
    REDUCE_SCATTER = 4
    ALL_TO_ALL = 5
    GATHER = 6
    SCATTER = 7


class TripLimit(NamedEnum):
    COUNT = 0
    WHILE = 1


class LoopOutput(NamedEnum):
    LAST_VALUE = 0
    CONCATENATE = 1
    REVERSE = 2


class BuilderFlag(NamedEnum):
    FP16 = 0
    INT8 = 1
    DEBUG = 2
    REFIT = 4
    TF32 = 6
    BF16 = 16
    STRIP_PLAN = 18
    REFIT_IDENTICAL = 19
    WEIGHT_STREAMING = 20
    REFIT_INDIVIDUAL = 22
    STRICT_NANS = 23
    REQUIRE_USER_ALLOCATION = 28


class MemoryPoolType(NamedEnum):
    WORKSPACE = 0


class ProfilingVerbosity(NamedEnum):
    LAYER_NAMES_ONLY = 0
    NONE = 1
    DETAILED = 2


class ComputeCapability(NamedEnum):
    NONE = 0
    CURRENT = 1
    SM80 = 80
    SM86 = 86
    SM89 = 89
    SM90 = 90
    SM100 = 100
    SM120 = 120


class TensorIOMode(NamedEnum):
    NONE = 0
    INPUT = 1
    OUTPUT = 2


class ExecutionContextAllocationStrategy(NamedEnum):
    STATIC = 0
    ON_PROFILE_CHANGE = 1
    USER_MANAGED = 2


class CudaGraphStrategy(NamedEnum):
    DISABLED = 0
    WHOLE_GRAPH_CAPTURE = 1


class SerializationFlag(NamedEnum):
    EXCLUDE_WEIGHTS = 0


class EngineStat(NamedEnum):
    TOTAL_WEIGHTS_SIZE = 0
    STRIPPED_WEIGHTS_SIZE = 1


class EngineValidity(NamedEnum):
    VALID = 0
    SUBOPTIMAL = 1
    INVALID = 2


class EngineInvalidityDiagnostics(NamedEnum):
    VERSION_MISMATCH = 1
    MALFORMED_ENGINE = 32


class LayerInformationFormat(NamedEnum):
    ONELINE = 0
    JSON = 1


class WeightsRole(NamedEnum):
    KERNEL = 0
    BIAS = 1
    SHIFT = 2
    SCALE = 3
    CONSTANT = 4
    ANY = 5


class ErrorCodeTRT(NamedEnum):
    """What an error recorder is told."""

    SUCCESS = 0
    UNSPECIFIED_ERROR = 1
    INTERNAL_ERROR = 2
    INVALID_ARGUMENT = 3
    INVALID_CONFIG = 4
    FAILED_ALLOCATION = 5
    FAILED_INITIALIZATION = 6
    FAILED_EXECUTION = 7
    FAILED_COMPUTATION = 8
    INVALID_STATE = 9
    UNSUPPORTED_STATE = 10


class ErrorCode(NamedEnum):
    """Why an ONNX model was refused."""

    SUCCESS = 0
    INTERNAL_ERROR = 1
    MEM_ALLOC_FAILED = 2
    MODEL_DESERIALIZE_FAILED = 3
    INVALID_VALUE = 4
    INVALID_GRAPH = 5
    INVALID_NODE = 6
    UNSUPPORTED_GRAPH = 7
    UNSUPPORTED_NODE = 8
