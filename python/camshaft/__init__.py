"""Camshaft compiles a trained network into an engine and runs it on a CPU or an NVIDIA GPU."""

from camshaft import _core
from camshaft import graph as graph
from camshaft import tf as tf
from camshaft._calibration import CalibrationReport as CalibrationReport
from camshaft._core import CancellationToken as CancellationToken
from camshaft._core import DeviceArray as DeviceArray
from camshaft._core import Generator as Generator
from camshaft._core import IoBinding as IoBinding
from camshaft._core import MemoryStatistics as MemoryStatistics
from camshaft._core import ProfileRecord as ProfileRecord
from camshaft._core import Session as Session
from camshaft._core import TensorInfo as TensorInfo
from camshaft._core import load_plugin as load_plugin
from camshaft._core import to_device as to_device
from camshaft._devices import is_available as is_available
from camshaft._errors import Code as Code
from camshaft._errors import Error as Error
from camshaft.network import *  # noqa: F403

__version__: str = _core.version
