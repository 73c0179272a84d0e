"""Device memory from the caller's allocator."""

from collections.abc import Callable
from typing import Any

from camshaft.network.values import address_of

_NO_FLAGS = _DEFAULT_STREAM = 0


class IGpuAllocator:
    """Define `allocate` and `deallocate`, or their `_async` forms. Any thread may call them.

    Memory is an address, or an array or tensor, which is then kept alive until it is deallocated. None or 0 means that
    there is none. On the CPU it is host memory.
    """

    def allocate(self, size: int, alignment: int, flags: int) -> Any:
        raise NotImplementedError

    def deallocate(self, memory: int) -> bool | None:
        """Called when the device has finished with the memory."""
        raise NotImplementedError

    def allocate_async(self, size: int, alignment: int, flags: int, stream: int) -> Any:
        return self.allocate(size, alignment, flags)

    def deallocate_async(self, memory: int, stream: int) -> bool | None:
        return self.deallocate(memory)


IGpuAsyncAllocator = IGpuAllocator


def allocator_functions(
    allocator: IGpuAllocator | None,
) -> tuple[Callable[[int, int], int], Callable[[int], None]] | None:
    """As DeviceAllocator in camshaft/allocator.h has them."""
    if allocator is None:
        return None
    held: dict[int, Any] = {}

    def allocate(size: int, alignment: int) -> int:
        memory = allocator.allocate_async(size, alignment, _NO_FLAGS, _DEFAULT_STREAM)
        address = address_of(memory)
        held[address] = memory
        return address

    def release(address: int) -> None:
        # The address may be handed out again as soon as the allocator has it back.
        memory = held.pop(address, None)
        allocator.deallocate_async(address, _DEFAULT_STREAM)
        del memory

    return allocate, release
