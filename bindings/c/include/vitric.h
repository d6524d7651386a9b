/* vitric runs PyTorch and TOSA models on any Vulkan GPU or on the CPU.
 *
 * A pointer must be null or valid. A null one gives VITRIC_STATUS_ARGUMENT where a status is returned, and is otherwise
 * harmless. A function that makes a handle leaves it null if it fails. Handles may be freed in any order.
 *
 * VitricTensor has the layout of DLPack's DLTensor, so a pointer to one may be cast to the other.
 *
 * This file is generated from the library's sources. */

#ifndef VITRIC_H
#define VITRIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The [`DLDevice::device_type`] of host memory.
#define VITRIC_DEVICE_CPU 1

// A signed integer, in DLPack's numbering.
#define VITRIC_CODE_INT 0

// An unsigned integer.
#define VITRIC_CODE_UINT 1

// An IEEE float.
#define VITRIC_CODE_FLOAT 2

// bfloat16.
#define VITRIC_CODE_BFLOAT 4

// A bool, of 8 bits.
#define VITRIC_CODE_BOOL 6

// An 8-bit float with 4 exponent bits and no infinity.
#define VITRIC_CODE_FLOAT8_E4M3FN 10

// An 8-bit float with 5 exponent bits.
#define VITRIC_CODE_FLOAT8_E5M2 12

// The tag of a value that holds nothing.
#define VITRIC_TAG_NONE 0

// The tag of an integer.
#define VITRIC_TAG_INT 1

// The tag of a bool, which is held as the integer 0 or 1.
#define VITRIC_TAG_BOOL 2

// The tag of a float.
#define VITRIC_TAG_FLOAT 3

// The tag of a pointer to a tensor.
#define VITRIC_TAG_TENSOR 7

// The tag of several values that stand in the place of one. They cannot hold a further such value.
#define VITRIC_TAG_SEVERAL -1

// Stores the f32 operands of products, convolutions and attention as f16. Sums, inputs and outputs stay f32.
#define VITRIC_LOAD_HALF 1

// Skips the checksums of the weights in a `.pt2` or `.vitric` file.
#define VITRIC_LOAD_TRUST_WEIGHTS 2

// Times several forms of each GPU kernel, and keeps the fastest in the cache for later loads.
#define VITRIC_LOAD_TUNE 4

// Maps the model's file instead of copying it. It must then not be written while the model is in use.
#define VITRIC_LOAD_MAP 8

// Makes the buffers of one name in a `.pt2` file's functions one variable. A `.vitric` file remembers this.
#define VITRIC_LOAD_SHARE_STATE 16

// How a function ended. After any but `VITRIC_STATUS_OK`, `vitric_last_error` says why.
typedef enum {
  // It succeeded.
  VITRIC_STATUS_OK = 0,
  // A file cannot be read, or does not hold what it should.
  VITRIC_STATUS_FILE = 1,
  // An argument does not fit, or holds an index that is out of range.
  VITRIC_STATUS_ARGUMENT = 2,
  // The graph breaks a rule of its format.
  VITRIC_STATUS_INVALID = 3,
  // The model is valid, but needs something that vitric or the device lacks.
  VITRIC_STATUS_UNSUPPORTED = 4,
  // A REQUIRE of the TOSA specification failed, so no result is right.
  VITRIC_STATUS_UNPREDICTABLE = 5,
  // The device is absent, out of memory or lost.
  VITRIC_STATUS_DEVICE = 6,
  // A fault in vitric itself. Free the handle that it happened in.
  VITRIC_STATUS_INTERNAL = 7,
} VitricStatus;

// An open device. Threads may share it.
typedef struct VitricDevice VitricDevice;

// A dense tensor that stays on a device. Any function on that device takes it without a trip through the host.
typedef struct VitricDeviceTensor VitricDeviceTensor;

// One instance of a function, with its own working memory. Its calls take turns, so make one for each thread.
typedef struct VitricFunction VitricFunction;

// A model that is ready for one device, with its weights there. Threads may share it.
//
// It has one or more named functions. Its default one is the only one, or the one named "model", or the one that
// `vitric_model_select` chose. The inputs and outputs are those of that function or, without one, of the first.
typedef struct VitricModel VitricModel;

// A model's variables on its device, such as the key/value cache of one conversation. It has no weights of its own.
// Threads may share it: the calls of its functions, and all else that uses its variables, take turns.
typedef struct VitricSession VitricSession;

// Where a tensor lives.
typedef struct {
  // The kind of device.
  int32_t device_type;
  // Its number among those of its kind.
  int32_t device_id;
} VitricPlace;
// Host memory.
#define VITRIC_PLACE_CPU (VitricPlace){ .device_type = VITRIC_DEVICE_CPU, .device_id = 0 }

// The type of a tensor's elements.
typedef struct {
  // The kind of number.
  uint8_t code;
  // Its width.
  uint8_t bits;
  // How many make one element. vitric takes only 1.
  uint16_t lanes;
} VitricDType;

// A tensor that somebody else owns.
typedef struct {
  // The memory. It may be null if there is no element.
  void *data;
  // Where the memory is.
  VitricPlace device;
  // The rank.
  int32_t ndim;
  // The type of the elements.
  VitricDType dtype;
  // The size of each axis.
  int64_t *shape;
  // The elements between neighbours along each axis, or null for row-major order.
  int64_t *strides;
  // The bytes from `data` to the first element.
  uint64_t byte_offset;
} VitricTensor;

// What a value holds. Its tag says which field that is.
typedef union {
  int64_t integer;
  double real;
  const void *pointer;
} VitricPayload;

// One argument of a call, laid out as TVM FFI's `TVMFFIAny`. The `vitric_value_*` functions make one.
typedef struct {
  // One of `VITRIC_TAG_*`.
  int32_t tag;
  // How many values `VITRIC_TAG_SEVERAL` points to, and otherwise 0.
  uint32_t count;
  VitricPayload payload;
} VitricValue;

// An input, an output or a variable. Its pointers last as long as the handle that gave it.
typedef struct {
  // The name in the source model, in UTF-8.
  const char *name;
  VitricDType dtype;
  // The number of axes. A plain number has none.
  int32_t ndim;
  // The size of each axis, or -1 where it is dynamic.
  const int64_t *shape;
  // Whether this is an input that a call writes to.
  bool updated;
} VitricInfo;

// One use of a registered operator. All that it points to lasts until the function returns.
typedef struct {
  // All of its arguments as JSON: `{"args": [...], "kwargs": {...}}`, in which `{"tensor": N}` stands for `inputs[N]`.
  const char *arguments;
  // The tensors among the arguments, dense and in host memory.
  const VitricTensor *inputs;
  size_t input_count;
  // The results, whose elements the function writes.
  const VitricTensor *outputs;
  size_t output_count;
} VitricOperatorCall;

// Computes an operator, and returns 0. Anything else fails the model's call. Several threads may call it at once.
typedef int (*VitricOperator)(const VitricOperatorCall *call, void *context);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The message of this thread's last failure, in UTF-8, or "". It lasts until the thread's next failure.
const char *vitric_last_error(void);

// The library's release, as "MAJOR.MINOR.PATCH".
const char *vitric_version(void);

// Describes dense, row-major elements in host memory. Nothing is copied, so `data` and `shape` must outlive it.
VitricTensor vitric_tensor(const void *data, VitricDType dtype, int32_t ndim, const int64_t *shape);

// The type of an element: one of `VITRIC_CODE_*`, and its width.
VitricDType vitric_dtype(uint8_t code, uint8_t bits);

// A tensor as an argument. It is borrowed, not copied.
VitricValue vitric_value_tensor(const VitricTensor *tensor);

// An integer as an argument, for an input of rank 0.
VitricValue vitric_value_int(int64_t value);

// A float as an argument, for an input of rank 0.
VitricValue vitric_value_float(double value);

// A bool as an argument, for an input of rank 0.
VitricValue vitric_value_bool(bool value);

// Nothing as an argument, for one that was `None` at export.
VitricValue vitric_value_none(void);

// `count` arguments in the place of one, so that two arrays can make one call. They are borrowed, not copied.
VitricValue vitric_value_several(const VitricValue *values, uint32_t count);

// Opens "auto" (the best GPU that suits, else the CPU), "cpu", "vulkan", "vulkan:N" or "reference". `threads` is the
// number of CPU threads, or 0 for one for each processor. With "auto" a model that this device cannot run gets the next,
// which `vitric_model_device` gives.
VitricStatus vitric_device_open(const char *name,
                                size_t threads,
                                VitricDevice **device);

// Which device this is, its make, and why "auto" took it, for people to read. The text lasts as long as the handle.
const char *vitric_device_description(const VitricDevice *device);

// Frees the handle. Models that were loaded on the device keep working.
void vitric_device_free(VitricDevice *device);

// Reads a `.vitric`, `.pt2`, `.tosa`, `.json` or `.mlir` file, and prepares it for a device. `flags` is 0, or
// `VITRIC_LOAD_*` joined by `|`. Without `VITRIC_LOAD_MAP`, the model does not depend on the file afterwards.
VitricStatus vitric_model_load(const char *path, const VitricDevice *device, uint32_t flags, VitricModel **model);

// Makes a handle to the device that a model runs on. That is the one that it was loaded with, unless that was "auto".
VitricStatus vitric_model_device(const VitricModel *model, VitricDevice **device);

// The number of the model's functions.
size_t vitric_model_function_count(const VitricModel *model);

// The name of a function in UTF-8, or null if there are not so many. It lasts as long as the handle.
const char *vitric_model_function_name(const VitricModel *model, size_t index);

// Makes another handle to the same model, whose default function is the one with this name. Nothing is copied.
VitricStatus vitric_model_select(const VitricModel *model, const char *name, VitricModel **selected);

// The number of inputs. Nested arguments are flattened.
size_t vitric_model_input_count(const VitricModel *model);

// The number of outputs. Nested results are flattened.
size_t vitric_model_output_count(const VitricModel *model);

// Describes an input.
VitricStatus vitric_model_input(const VitricModel *model, size_t index, VitricInfo *info);

// Describes an output.
VitricStatus vitric_model_output(const VitricModel *model, size_t index, VitricInfo *info);

// Frees the handle. Functions that were made from the model keep working.
void vitric_model_free(VitricModel *model);

// Makes an instance of a model's default function, with state of its own. The weights are shared, not copied.
VitricStatus vitric_function_new(const VitricModel *model, VitricFunction **function);

// Checks the arguments, runs the model and waits for it. `*outputs` becomes an array with one dense tensor in host
// memory for each output. They belong to the function, and last until its next `vitric_call` has read its arguments.
VitricStatus vitric_call(const VitricFunction *function,
                         const VitricValue *arguments,
                         size_t argument_count,
                         const VitricTensor **outputs);

// As `vitric_call`, but writes each output into a tensor of the caller's. That may be strided, must have the output's
// dtype and shape, and must overlap neither an input nor another output.
VitricStatus vitric_call_into(const VitricFunction *function,
                              const VitricValue *arguments,
                              size_t argument_count,
                              const VitricTensor *outputs,
                              size_t output_count);

// Sets the state that it works on, such as a key/value cache, back to what the model's file holds.
VitricStatus vitric_function_reset(const VitricFunction *function);

// Frees the function, and with it the outputs of its last call.
void vitric_function_free(VitricFunction *function);

// Makes a session, whose variables have their initial values.
VitricStatus vitric_session_new(const VitricModel *model, VitricSession **session);

// Makes an instance of the function with this name, which works on the session's variables. Keep it for all its
// calls, and free it with `vitric_function_free`.
VitricStatus vitric_session_function(const VitricSession *session, const char *name, VitricFunction **function);

// The number of variables.
size_t vitric_session_variable_count(const VitricSession *session);

// Describes a variable. Its name is that of the buffer, or FUNCTION/BUFFER if several functions do not share state.
VitricStatus vitric_session_variable(const VitricSession *session, size_t index, VitricInfo *info);

// Copies a variable into a tensor of its dtype and shape.
VitricStatus vitric_session_read(const VitricSession *session, const char *name, const VitricTensor *destination);

// Overwrites a variable with a tensor of its dtype and shape.
VitricStatus vitric_session_write(const VitricSession *session, const char *name, const VitricTensor *value);

// Gives each variable of `session` the value that it has in `source`, which must have the same variables.
VitricStatus vitric_session_copy(const VitricSession *session, const VitricSession *source);

// Sets every variable back to what the model's file holds.
VitricStatus vitric_session_reset(const VitricSession *session);

// Starts the model's random numbers afresh from a seed, which is 0 at first. They are the same on every device.
VitricStatus vitric_session_seed(const VitricSession *session, uint64_t seed);

// Frees the handle. Functions that were made from the session keep working, on its variables.
void vitric_session_free(VitricSession *session);

// Copies a tensor from host memory to a device.
VitricStatus vitric_upload(const VitricDevice *device, const VitricTensor *source, VitricDeviceTensor **tensor);

// Copies it into a tensor of its dtype and shape.
VitricStatus vitric_download(const VitricDeviceTensor *tensor, const VitricTensor *destination);

// Its dtype and shape, as a tensor that can be an argument of any call or an output of `vitric_call_into`. That lasts
// as long as the handle. On a GPU its `data` means something only to this library.
const VitricTensor *vitric_device_tensor_view(const VitricDeviceTensor *tensor);

// As `vitric_call`, but each output stays on the device. `outputs` has room for a new handle for each.
VitricStatus vitric_call_on_device(const VitricFunction *function,
                                   const VitricValue *arguments,
                                   size_t argument_count,
                                   VitricDeviceTensor **outputs,
                                   size_t output_count);

// Frees the tensor.
void vitric_device_tensor_free(VitricDeviceTensor *tensor);

// Has `function` compute an operator that vitric lacks, in every model that is loaded afterwards. The name is
// "library.operator" for PyTorch, and "domain.operator" for ONNX and TOSA. `context` is passed to it, and must last
// while it is registered. A null function takes the registration back.
VitricStatus vitric_register_operator(const char *name, VitricOperator function, void *context);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* VITRIC_H */
