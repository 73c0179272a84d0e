"""What a session reports of its calibration."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CalibrationReport:
    #: The node name and the precision of each product, convolution and attention, in order.
    layers: list[tuple[str, str]]
    #: The worst relative L2 error on the held-out samples.
    error: float
