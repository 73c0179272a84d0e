#include "frontend/onnx/onnx.h"

#include "fuzz.h"
#include "lower_model.h"

void camshaft::fuzz(Bytes input) { lower_model(*onnx::open(Blob::copy(input))); }
