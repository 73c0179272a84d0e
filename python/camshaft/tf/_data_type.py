import enum


class DataType(enum.IntEnum):
    """TensorFlow's element types. A number with no name survives a round trip."""

    Float = 1
    Double = 2
    Int32 = 3
    UInt8 = 4
    Int16 = 5
    Int8 = 6
    String = 7
    Complex64 = 8
    Int64 = 9
    Bool = 10
    QInt8 = 11
    QUInt8 = 12
    QInt32 = 13
    BFloat16 = 14
    QInt16 = 15
    QUInt16 = 16
    UInt16 = 17
    Complex128 = 18
    Half = 19
    Resource = 20
    Variant = 21
    UInt32 = 22
    UInt64 = 23

    @classmethod
    def _missing_(cls, value: object) -> "DataType | None":
        if not isinstance(value, int):
            return None
        unknown = int.__new__(cls, value)
        unknown._name_ = f"UnrecognizedEnumValue({value})"
        unknown._value_ = value
        return unknown

    def __str__(self) -> str:
        return self.name
