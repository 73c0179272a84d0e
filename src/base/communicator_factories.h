// What the optional libraries export, with C linkage, for camshaft/communicator.h.
#pragma once

#include "camshaft/communicator.h"

extern "C" {
[[gnu::visibility("default")]] camshaft::Communicator* camshaft_create_mpi_communicator(double timeout_seconds);
[[gnu::visibility("default")]] camshaft::GpuCommunicator* camshaft_create_nccl_communicator(
    camshaft::Communicator& host, int device);
[[gnu::visibility("default")]] camshaft::GpuCommunicator* camshaft_wrap_nccl_communicator(void* handle);
}
