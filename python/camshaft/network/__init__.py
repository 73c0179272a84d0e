"""TensorRT's Python API. Everything here is also at the top of the package."""

from camshaft._core import execution as _execution
from camshaft._errors import Error as Error
from camshaft.network.allocators import IGpuAllocator as IGpuAllocator
from camshaft.network.allocators import IGpuAsyncAllocator as IGpuAsyncAllocator
from camshaft.network.buffers import DeviceBuffer as DeviceBuffer
from camshaft.network.buffers import copy_to_host as copy_to_host
from camshaft.network.buffers import synchronize as synchronize
from camshaft.network.builder import Builder as Builder
from camshaft.network.builder import IBuilderConfig as IBuilderConfig
from camshaft.network.builder import IOptimizationProfile as IOptimizationProfile
from camshaft.network.builder import IProgressMonitor as IProgressMonitor
from camshaft.network.caches import IRuntimeCache as IRuntimeCache
from camshaft.network.caches import ITimingCache as ITimingCache
from camshaft.network.calibration import IInt8Calibrator as IInt8Calibrator
from camshaft.network.calibration import IInt8EntropyCalibrator as IInt8EntropyCalibrator
from camshaft.network.calibration import IInt8EntropyCalibrator2 as IInt8EntropyCalibrator2
from camshaft.network.calibration import IInt8MinMaxCalibrator as IInt8MinMaxCalibrator
from camshaft.network.context import ICommunicator as ICommunicator
from camshaft.network.context import IDebugListener as IDebugListener
from camshaft.network.context import IExecutionContext as IExecutionContext
from camshaft.network.context import IOutputAllocator as IOutputAllocator
from camshaft.network.context import IProfiler as IProfiler
from camshaft.network.context import Profiler as Profiler
from camshaft.network.control_flow import IConditionLayer as IConditionLayer
from camshaft.network.control_flow import IIfConditional as IIfConditional
from camshaft.network.control_flow import IIfConditionalBoundaryLayer as IIfConditionalBoundaryLayer
from camshaft.network.control_flow import IIfConditionalInputLayer as IIfConditionalInputLayer
from camshaft.network.control_flow import IIfConditionalOutputLayer as IIfConditionalOutputLayer
from camshaft.network.control_flow import IIteratorLayer as IIteratorLayer
from camshaft.network.control_flow import ILoop as ILoop
from camshaft.network.control_flow import ILoopBoundaryLayer as ILoopBoundaryLayer
from camshaft.network.control_flow import ILoopOutputLayer as ILoopOutputLayer
from camshaft.network.control_flow import IRecurrenceLayer as IRecurrenceLayer
from camshaft.network.control_flow import ITripLimitLayer as ITripLimitLayer
from camshaft.network.definition import INetworkDefinition as INetworkDefinition
from camshaft.network.diagnostics import IErrorRecorder as IErrorRecorder
from camshaft.network.diagnostics import ILogger as ILogger
from camshaft.network.diagnostics import Logger as Logger
from camshaft.network.engine import EngineInspector as EngineInspector
from camshaft.network.engine import ICudaEngine as ICudaEngine
from camshaft.network.engine import IRuntimeConfig as IRuntimeConfig
from camshaft.network.engine import ISerializationConfig as ISerializationConfig
from camshaft.network.engine import Runtime as Runtime
from camshaft.network.enums import ActivationType as ActivationType
from camshaft.network.enums import AttentionIOForm as AttentionIOForm
from camshaft.network.enums import AttentionNormalizationOp as AttentionNormalizationOp
from camshaft.network.enums import BoundingBoxFormat as BoundingBoxFormat
from camshaft.network.enums import BuilderFlag as BuilderFlag
from camshaft.network.enums import CausalMaskKind as CausalMaskKind
from camshaft.network.enums import CollectiveOperation as CollectiveOperation
from camshaft.network.enums import ComputeCapability as ComputeCapability
from camshaft.network.enums import CudaGraphStrategy as CudaGraphStrategy
from camshaft.network.enums import CumulativeOperation as CumulativeOperation
from camshaft.network.enums import ElementWiseOperation as ElementWiseOperation
from camshaft.network.enums import EngineInvalidityDiagnostics as EngineInvalidityDiagnostics
from camshaft.network.enums import EngineStat as EngineStat
from camshaft.network.enums import EngineValidity as EngineValidity
from camshaft.network.enums import ErrorCode as ErrorCode
from camshaft.network.enums import ErrorCodeTRT as ErrorCodeTRT
from camshaft.network.enums import ExecutionContextAllocationStrategy as ExecutionContextAllocationStrategy
from camshaft.network.enums import FillOperation as FillOperation
from camshaft.network.enums import GatherMode as GatherMode
from camshaft.network.enums import InterpolationMode as InterpolationMode
from camshaft.network.enums import KVCacheMode as KVCacheMode
from camshaft.network.enums import LayerInformationFormat as LayerInformationFormat
from camshaft.network.enums import LayerType as LayerType
from camshaft.network.enums import LoopOutput as LoopOutput
from camshaft.network.enums import MatrixOperation as MatrixOperation
from camshaft.network.enums import MemoryPoolType as MemoryPoolType
from camshaft.network.enums import MoEActType as MoEActType
from camshaft.network.enums import NetworkDefinitionCreationFlag as NetworkDefinitionCreationFlag
from camshaft.network.enums import PaddingMode as PaddingMode
from camshaft.network.enums import PoolingType as PoolingType
from camshaft.network.enums import ProfilingVerbosity as ProfilingVerbosity
from camshaft.network.enums import ReduceOperation as ReduceOperation
from camshaft.network.enums import ResizeCoordinateTransformation as ResizeCoordinateTransformation
from camshaft.network.enums import ResizeRoundMode as ResizeRoundMode
from camshaft.network.enums import ResizeSelector as ResizeSelector
from camshaft.network.enums import SampleMode as SampleMode
from camshaft.network.enums import ScaleMode as ScaleMode
from camshaft.network.enums import ScatterMode as ScatterMode
from camshaft.network.enums import SerializationFlag as SerializationFlag
from camshaft.network.enums import TensorFormat as TensorFormat
from camshaft.network.enums import TensorIOMode as TensorIOMode
from camshaft.network.enums import TensorLocation as TensorLocation
from camshaft.network.enums import TopKOperation as TopKOperation
from camshaft.network.enums import TripLimit as TripLimit
from camshaft.network.enums import UnaryOperation as UnaryOperation
from camshaft.network.enums import WeightsRole as WeightsRole
from camshaft.network.handles import ILayer as ILayer
from camshaft.network.handles import ITensor as ITensor
from camshaft.network.layers import IActivationLayer as IActivationLayer
from camshaft.network.layers import IAssertionLayer as IAssertionLayer
from camshaft.network.layers import IAttention as IAttention
from camshaft.network.layers import IAttentionBoundaryLayer as IAttentionBoundaryLayer
from camshaft.network.layers import IAttentionInputLayer as IAttentionInputLayer
from camshaft.network.layers import IAttentionOutputLayer as IAttentionOutputLayer
from camshaft.network.layers import ICastLayer as ICastLayer
from camshaft.network.layers import IConcatenationLayer as IConcatenationLayer
from camshaft.network.layers import IConstantLayer as IConstantLayer
from camshaft.network.layers import IConvolutionLayer as IConvolutionLayer
from camshaft.network.layers import ICumulativeLayer as ICumulativeLayer
from camshaft.network.layers import IDeconvolutionLayer as IDeconvolutionLayer
from camshaft.network.layers import IDequantizeLayer as IDequantizeLayer
from camshaft.network.layers import IDistCollectiveLayer as IDistCollectiveLayer
from camshaft.network.layers import IDynamicQuantizeLayer as IDynamicQuantizeLayer
from camshaft.network.layers import IEinsumLayer as IEinsumLayer
from camshaft.network.layers import IElementWiseLayer as IElementWiseLayer
from camshaft.network.layers import IFillLayer as IFillLayer
from camshaft.network.layers import IGatherLayer as IGatherLayer
from camshaft.network.layers import IGridSampleLayer as IGridSampleLayer
from camshaft.network.layers import IIdentityLayer as IIdentityLayer
from camshaft.network.layers import IKVCacheUpdateLayer as IKVCacheUpdateLayer
from camshaft.network.layers import ILRNLayer as ILRNLayer
from camshaft.network.layers import IMatrixMultiplyLayer as IMatrixMultiplyLayer
from camshaft.network.layers import IMoELayer as IMoELayer
from camshaft.network.layers import INMSLayer as INMSLayer
from camshaft.network.layers import INonZeroLayer as INonZeroLayer
from camshaft.network.layers import INormalizationLayer as INormalizationLayer
from camshaft.network.layers import IOneHotLayer as IOneHotLayer
from camshaft.network.layers import IOnnxNodeLayer as IOnnxNodeLayer
from camshaft.network.layers import IPaddingLayer as IPaddingLayer
from camshaft.network.layers import IParametricReLULayer as IParametricReLULayer
from camshaft.network.layers import IPluginV3Layer as IPluginV3Layer
from camshaft.network.layers import IPoolingLayer as IPoolingLayer
from camshaft.network.layers import IQuantizeLayer as IQuantizeLayer
from camshaft.network.layers import IRaggedSoftMaxLayer as IRaggedSoftMaxLayer
from camshaft.network.layers import IReduceLayer as IReduceLayer
from camshaft.network.layers import IResizeLayer as IResizeLayer
from camshaft.network.layers import IReverseSequenceLayer as IReverseSequenceLayer
from camshaft.network.layers import IRotaryEmbeddingLayer as IRotaryEmbeddingLayer
from camshaft.network.layers import IScaleLayer as IScaleLayer
from camshaft.network.layers import IScatterLayer as IScatterLayer
from camshaft.network.layers import ISelectLayer as ISelectLayer
from camshaft.network.layers import IShapeLayer as IShapeLayer
from camshaft.network.layers import IShuffleLayer as IShuffleLayer
from camshaft.network.layers import ISliceLayer as ISliceLayer
from camshaft.network.layers import ISoftMaxLayer as ISoftMaxLayer
from camshaft.network.layers import ISqueezeLayer as ISqueezeLayer
from camshaft.network.layers import ITopKLayer as ITopKLayer
from camshaft.network.layers import IUnaryLayer as IUnaryLayer
from camshaft.network.layers import IUnsqueezeLayer as IUnsqueezeLayer
from camshaft.network.onnx_parser import OnnxParser as OnnxParser
from camshaft.network.onnx_parser import OnnxParserRefitter as OnnxParserRefitter
from camshaft.network.onnx_parser import ParserError as ParserError
from camshaft.network.onnx_parser import init_libnvinfer_plugins as init_libnvinfer_plugins
from camshaft.network.refitter import Refitter as Refitter
from camshaft.network.streams import IHostMemory as IHostMemory
from camshaft.network.streams import IStreamReader as IStreamReader
from camshaft.network.streams import IStreamReaderV2 as IStreamReaderV2
from camshaft.network.streams import IStreamWriter as IStreamWriter
from camshaft.network.values import DataType as DataType
from camshaft.network.values import Dims as Dims
from camshaft.network.values import Dims2 as Dims2
from camshaft.network.values import Dims3 as Dims3
from camshaft.network.values import Dims4 as Dims4
from camshaft.network.values import DimsHW as DimsHW
from camshaft.network.values import Permutation as Permutation
from camshaft.network.values import Weights as Weights
from camshaft.network.values import nptype as nptype
from camshaft.network.values import volume as volume

# The release of TensorRT whose spelling this follows, for programs that choose their calls by it.
__version__ = "10.16.0"

Communicator = _execution.Communicator
create_mpi_communicator = _execution.create_mpi_communicator
create_nccl_communicator = _execution.create_nccl_communicator
create_thread_communicators = _execution.create_thread_communicators

float32 = DataType.FLOAT
float16 = DataType.HALF
bfloat16 = DataType.BF16
fp8 = DataType.FP8
fp4 = DataType.FP4
e8m0 = DataType.E8M0
int4 = DataType.INT4
int8 = DataType.INT8
int32 = DataType.INT32
int64 = DataType.INT64
uint8 = DataType.UINT8
bool = DataType.BOOL
