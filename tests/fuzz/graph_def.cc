#include "frontend/tensorflow/source.h"
#include "fuzz.h"
#include "lower_model.h"

void camshaft::fuzz(Bytes input) { lower_model(*tf::open_graph_def(Blob::copy(input))); }
