/* Running models from C, and from languages that call it. Link with -lcamshaft.
 *
 * A function that can fail returns 0, or the number of a camshaft::Code; camshaft_last_error then says why. */
#ifndef CAMSHAFT_C_API_H_
#define CAMSHAFT_C_API_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t camshaft_status;

/* Any number of threads may use one model, each through its own context. */
typedef struct camshaft_model camshaft_model;
typedef struct camshaft_context camshaft_context;

/* All zeros are the defaults. */
typedef struct {
  const char* device;    /* "cpu", "cuda" or "cuda:N" */
  const char* precision; /* "fp32", "tf32", "fp16" or "bf16" */
  int32_t threads;
} camshaft_options;

/* A dense row-major array of numbers. Types narrower than a byte take one byte to an element. */
typedef struct {
  const char* dtype; /* As NumPy names it: "float32", "int64", "bool"... */
  int32_t rank;
  const int64_t* shape;
  void* data;
  const char* device; /* Where `data` lies. NULL is the host. */
} camshaft_tensor;

/* An input or output as the model declares it. The pointers last as long as the model. */
typedef struct {
  const char* name;
  const char* dtype;    /* NULL if it is not declared. */
  int32_t rank;         /* -1 if it is not declared. */
  const int64_t* shape; /* -1 is a dynamic size. */
} camshaft_tensor_info;

const char* camshaft_version(void);
/* The message of this thread's last failure. It lasts until the next. */
const char* camshaft_last_error(void);

/* An ONNX file, a binary GraphDef, a SavedModel folder or an engine. `options` may be NULL, and bytes are copied. */
camshaft_status camshaft_model_open(const char* path, const camshaft_options* options, camshaft_model** model);
camshaft_status camshaft_model_from_bytes(const void* bytes, size_t size, const camshaft_options* options,
                                          camshaft_model** model);
camshaft_status camshaft_model_save(const camshaft_model* model, const char* engine_path);
/* Its contexts stay valid. NULL is ignored. */
void camshaft_model_free(camshaft_model* model);

size_t camshaft_model_input_count(const camshaft_model* model);
size_t camshaft_model_output_count(const camshaft_model* model);
camshaft_status camshaft_model_input(const camshaft_model* model, size_t index, camshaft_tensor_info* info);
camshaft_status camshaft_model_output(const camshaft_model* model, size_t index, camshaft_tensor_info* info);

camshaft_status camshaft_context_create(const camshaft_model* model, camshaft_context** context);
void camshaft_context_free(camshaft_context* context);

/* The data is not copied, and must last through each run. A NULL tensor unbinds. */
camshaft_status camshaft_context_bind_input(camshaft_context* context, const char* name, const camshaft_tensor* tensor);
/* Runs write the output there, and fail if it has another type or shape. */
camshaft_status camshaft_context_bind_output(camshaft_context* context, const char* name,
                                             const camshaft_tensor* tensor);
/* Runs and waits. */
camshaft_status camshaft_context_run(camshaft_context* context);
/* An output of the last run: the bound tensor, or else one on the host that lasts until the next run. */
camshaft_status camshaft_context_output(const camshaft_context* context, const char* name, camshaft_tensor* tensor);

#ifdef __cplusplus
}
#endif

#endif
