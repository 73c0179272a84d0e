/* Runs a model with one float32 input on zeros, and prints the position of the largest value in its first output.
 *
 *   cc classify.c -lcamshaft -o classify && ./classify examples/demo/digits.onnx */
#include <camshaft/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMaxRank = 32 };

static void check(camshaft_status status) {
  if (status == 0) return;
  fprintf(stderr, "%s\n", camshaft_last_error());
  exit(1);
}

static size_t element_count(const camshaft_tensor* tensor) {
  size_t count = 1;
  for (int axis = 0; axis < tensor->rank; ++axis) count *= (size_t)tensor->shape[axis];
  return count;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: classify MODEL\n");
    return 2;
  }
  camshaft_model* model;
  camshaft_context* context;
  camshaft_tensor_info input_info, output_info;
  check(camshaft_model_open(argv[1], NULL, &model));
  check(camshaft_model_input(model, 0, &input_info));
  check(camshaft_model_output(model, 0, &output_info));
  check(camshaft_context_create(model, &context));

  int64_t shape[kMaxRank];
  for (int axis = 0; axis < input_info.rank; ++axis)
    shape[axis] = input_info.shape[axis] < 0 ? 1 : input_info.shape[axis];
  camshaft_tensor input = {.dtype = "float32", .rank = input_info.rank, .shape = shape};
  input.data = calloc(element_count(&input), sizeof(float));
  check(camshaft_context_bind_input(context, input_info.name, &input));
  check(camshaft_context_run(context));

  camshaft_tensor output;
  check(camshaft_context_output(context, output_info.name, &output));
  const float* scores = output.data;
  size_t best = 0;
  for (size_t i = 1; strcmp(output.dtype, "float32") == 0 && i < element_count(&output); ++i) {
    if (scores[i] > scores[best]) best = i;
  }
  printf("%zu\n", best);

  free(input.data);
  camshaft_context_free(context);
  camshaft_model_free(model);
  return 0;
}
