"""TensorFlow graphs and sessions, with no TensorFlow installed. Tensors are NumPy arrays."""

from camshaft._core.tf import AttrValue as AttrValue
from camshaft._core.tf import DeviceInfo as DeviceInfo
from camshaft._core.tf import Expression as Expression
from camshaft._core.tf import ExpressionCompiler as ExpressionCompiler
from camshaft._core.tf import Function as Function
from camshaft._core.tf import Graph as Graph
from camshaft._core.tf import ImportResults as ImportResults
from camshaft._core.tf import Input as Input
from camshaft._core.tf import Operation as Operation
from camshaft._core.tf import Output as Output
from camshaft._core.tf import PartialShape as PartialShape
from camshaft._core.tf import RecordReader as RecordReader
from camshaft._core.tf import RecordWriter as RecordWriter
from camshaft._core.tf import SavedModelBundle as SavedModelBundle
from camshaft._core.tf import Session as Session
from camshaft._core.tf import SessionOptions as SessionOptions
from camshaft._core.tf import SignatureDef as SignatureDef
from camshaft._core.tf import format_tensor as format_tensor
from camshaft._core.tf import list_kernels as list_kernels
from camshaft._core.tf import open_saved_model as open_saved_model
from camshaft._core.tf import operation_families as operation_families
from camshaft.tf._data_type import DataType as DataType
