// graphrun's C interface. docs/c.md is its manual. cbindgen writes this file from the crate graphrun-c.
//
// Errors: a call that can fail gives a GraphrunStatus, and graphrun_last_error() has its message. A null pointer or a wrong
// size is such an error, unless a function says that it takes null. A call that fails leaves a new handle null.
//
// Ownership: whatever a call makes through a `T **` that is not const is the caller's, to free with the function for its type.
// Those take null. Handles can be freed in any order. What comes through a `const` pointer belongs to the handle that gave it.
// No call keeps a pointer to the caller's memory, but the host's own Vulkan objects must outlive what is made from them.
// All text is UTF-8, paths too.
//
// Threads: any call can be made on any thread. Several threads may at once use a handle that the calls take as `const`, and
// they take turns at a session or a bound run. A graph that is being changed, and any handle that is being freed, must be in
// use on no other thread.

#ifndef GRAPHRUN_H
#define GRAPHRUN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// It changes only when a program that was built for an earlier one would break.
#define GRAPHRUN_ABI_VERSION 1

// The most axes that a tensor has.
#define GRAPHRUN_MAX_RANK 8

// The outcome of a call. Later versions may add more.
typedef enum {
    GRAPHRUN_STATUS_OK = 0,
    // A bad graph, tensor, file or argument.
    GRAPHRUN_STATUS_INVALID = 1,
    // The device cannot run the graph.
    GRAPHRUN_STATUS_UNSUPPORTED = 2,
    // There is no Vulkan driver, or no device that can be used.
    GRAPHRUN_STATUS_NO_DEVICE = 3,
    GRAPHRUN_STATUS_OUT_OF_MEMORY = 4,
    // The device and its sessions are of no more use.
    GRAPHRUN_STATUS_DEVICE_LOST = 5,
    // A run failed, as for an index that is out of range.
    GRAPHRUN_STATUS_FAILED = 6,
    // A bug in graphrun. The handles of that call should only be freed.
    GRAPHRUN_STATUS_PANICKED = 7,
} GraphrunStatus;

// A plan for particular tensors on the device. It shares its session's weights and state.
typedef struct GraphrunBoundRun GraphrunBoundRun;

// An open device. Its sessions share pipelines and weights.
typedef struct GraphrunDevice GraphrunDevice;

// An ONNX model or a graph file, with the choices that have been made for it. It needs no device.
typedef struct GraphrunGraph GraphrunGraph;

// What graphrun needs of one of the host's physical devices. The host's instance must outlive it.
typedef struct GraphrunRequirements GraphrunRequirements;

// A graph on a device, for inputs of any shapes.
typedef struct GraphrunSession GraphrunSession;

// A tensor in a device's memory.
typedef struct GraphrunTensor GraphrunTensor;

// The tensor of an input or an output, which has exactly its dtype and shape.
typedef struct {
    const char *name;
    const GraphrunTensor *tensor;
} GraphrunBinding;

// A value of a timeline VkSemaphore.
typedef struct {
    uint64_t semaphore;
    uint64_t value;
} GraphrunTimelinePoint;

// How to open a device. Zeros give the defaults.
typedef struct {
    // An index in Vulkan's list, or part of a name. With null it is the best device, and a CPU driver if there is no GPU.
    const char *selector;
    // Where compiled kernels are kept. With null it is the user's cache folder.
    const char *cache_dir;
    // The most bytes of device memory to hold, unless it is 0.
    uint64_t memory_limit;
    // For a driver that fails at cooperative matrices.
    bool without_matrix_units;
} GraphrunDeviceOptions;

// A file of a model's external data, in memory.
typedef struct {
    // As the model names it.
    const char *location;
    const void *data;
    size_t bytes;
} GraphrunFile;

// The type of a tensor's elements, which are row-major. The numbers are ONNX's.
typedef uint32_t GraphrunDType;

// A dtype and a shape.
typedef struct {
    GraphrunDType dtype;
    size_t rank;
    // The first `rank` count, from the outermost.
    size_t shape[GRAPHRUN_MAX_RANK];
} GraphrunForm;

// An input or an output of a graph.
typedef struct {
    const char *name;
    // An open dimension has its default here, or else 0.
    GraphrunForm form;
    // The name of each dimension of an input that is open, and null for the others.
    const char *open[GRAPHRUN_MAX_RANK];
    // An output's shape is known only if every dimension of the inputs has a value.
    bool has_shape;
    // Whether an input has a value when none is given.
    bool has_default;
} GraphrunPort;

// The value of an input. A float is converted to the input's own type, and so is an integer that fits.
typedef struct {
    const char *name;
    GraphrunForm form;
    // It needs no alignment.
    const void *data;
    // Exactly as many as the form takes.
    size_t bytes;
    // Unless this is null, it stands in place of `form`, `data` and `bytes`. It must have exactly the input's dtype.
    const GraphrunTensor *on_device;
} GraphrunInput;

// What to enable. The lists belong to the requirements.
typedef struct {
    // The first queue family that can compute.
    uint32_t queue_family;
    const char *const *extensions;
    size_t extension_count;
    // By their names in the specification, for a host that builds its own chain.
    const char *const *features;
    size_t feature_count;
} GraphrunNeeds;

// One that is not known, or a quantised one. An output of that type can be read as a float.
#define GRAPHRUN_OTHER 0

#define GRAPHRUN_F32 1

#define GRAPHRUN_U8 2

#define GRAPHRUN_I8 3

#define GRAPHRUN_I16 5

#define GRAPHRUN_I32 6

#define GRAPHRUN_I64 7

// One byte each.
#define GRAPHRUN_BOOL 9

#define GRAPHRUN_F16 10

#define GRAPHRUN_F64 11

#define GRAPHRUN_BF16 16

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's GRAPHRUN_ABI_VERSION, which a program should compare with its header's.
uint32_t graphrun_abi_version(void);

// The release, such as "0.1.0".
const char *graphrun_version(void);

// Frees a text that a call has made.
void graphrun_text_free(char *text);

// Plans a run that reads `inputs` and writes `outputs`. An output may overlap no other of them.
GraphrunStatus graphrun_session_bind(GraphrunSession *session,
                                     const GraphrunBinding *inputs,
                                     size_t input_count,
                                     const GraphrunBinding *outputs,
                                     size_t output_count,
                                     GraphrunBoundRun **run);

// Records it into the host's VkCommandBuffer, outside a render pass, between two full barriers. The compute pipeline and the
// push constants are left changed. The run must outlive that buffer's execution.
GraphrunStatus graphrun_bound_record(GraphrunBoundRun *run,
                                     void *command_buffer);

// Submits it, to start once each of `waits` is reached and then to set `signals`. Either list may be empty.
GraphrunStatus graphrun_bound_submit(GraphrunBoundRun *run,
                                     const GraphrunTimelinePoint *waits,
                                     size_t wait_count,
                                     const GraphrunTimelinePoint *signals,
                                     size_t signal_count);

// Waits for its last submission, and reports an index that was out of range in any run since the last call. If the run was
// recorded, the host must first have waited for its own command buffer.
GraphrunStatus graphrun_bound_finish(GraphrunBoundRun *run);

// It first waits for its last submission.
void graphrun_bound_free(GraphrunBoundRun *run);

// Makes a text with a line for each device that Vulkan lists, as in "0: NVIDIA H200 (discrete GPU)".
GraphrunStatus graphrun_device_list(char **text);

// Opens a device. `options` may be null.
GraphrunStatus graphrun_device_open(const GraphrunDeviceOptions *options, GraphrunDevice **device);

// Gives the name that its driver has for it, and whether that is a software driver such as lavapipe.
GraphrunStatus graphrun_device_describe(const GraphrunDevice *device, const char **name, bool *is_cpu);

// The device closes once its sessions and tensors are freed too.
void graphrun_device_free(GraphrunDevice *device);

// Reads a file that ends in .onnx, .gguf or .ron. Its weights are copied into memory, unless `maps_files` is set. That saves
// the memory, but overwriting a mapped file can kill the process.
GraphrunStatus graphrun_graph_load(const char *path,
                                   bool maps_files,
                                   GraphrunGraph **graph);

// Reads an ONNX model from memory, with any files of its external data. All are copied.
GraphrunStatus graphrun_graph_from_onnx(const void *model,
                                        size_t bytes,
                                        const GraphrunFile *files,
                                        size_t file_count,
                                        GraphrunGraph **graph);

// Reads the text of a graph file. Any files of weights that it names are mapped, and start from the working directory.
GraphrunStatus graphrun_graph_parse(const char *text, GraphrunGraph **graph);

// Gives a param or a named dimension a value, such as "8", or gives a dimension a range, such as "1..512".
GraphrunStatus graphrun_graph_set(GraphrunGraph *graph, const char *name, const char *value);

// Chooses GRAPHRUN_F32, GRAPHRUN_F16 or GRAPHRUN_BF16 for its matmuls. A model's inputs and outputs keep their types.
GraphrunStatus graphrun_graph_set_float(GraphrunGraph *graph, GraphrunDType dtype);

// Keeps in f32 the nodes whose names match `pattern`, in which `*` stands for any text.
GraphrunStatus graphrun_graph_keep_in_f32(GraphrunGraph *graph, const char *pattern);

// Takes the weights `name` of a graph file from another file or folder.
GraphrunStatus graphrun_graph_set_weights(GraphrunGraph *graph, const char *name, const char *path);

// Makes any value one more output.
GraphrunStatus graphrun_graph_add_output(GraphrunGraph *graph, const char *name);

// Makes state of the inputs that match a pattern, such as "past_key_values.*", with the outputs that match another.
GraphrunStatus graphrun_graph_pair(GraphrunGraph *graph, const char *inputs, const char *outputs);

// Gives its inputs, which last until the graph is changed or freed.
GraphrunStatus graphrun_graph_inputs(const GraphrunGraph *graph, const GraphrunPort **ports, size_t *count);

// The same for its outputs.
GraphrunStatus graphrun_graph_outputs(const GraphrunGraph *graph, const GraphrunPort **ports, size_t *count);

// Makes the text of its plan for `device`, or with null for what every device can do. Each dimension needs a value or a range.
GraphrunStatus graphrun_graph_plan(const GraphrunGraph *graph,
                                   const GraphrunDevice *device,
                                   char **text);

// Its sessions keep what they need of it.
void graphrun_graph_free(GraphrunGraph *graph);

// Opens a session for the graph as it is now. Nothing is planned or loaded until it is needed.
GraphrunStatus graphrun_session_open(const GraphrunDevice *device,
                                     const GraphrunGraph *graph,
                                     GraphrunSession **session);

// Cuts each run into submissions of about so many operations, for a GPU that also drives a display. 0 undoes that.
GraphrunStatus graphrun_session_split(GraphrunSession *session, uint64_t operations);

// Gets ready for inputs like these, and for all sizes within the graph's ranges. With ranges there need be no inputs.
GraphrunStatus graphrun_session_prepare(GraphrunSession *session, const GraphrunInput *inputs, size_t count);

// Makes the text of the plan for inputs like these.
GraphrunStatus graphrun_session_plan(GraphrunSession *session, const GraphrunInput *inputs, size_t count, char **text);

// Runs the graph and waits for it. Its outputs can then be read, until the session next runs or plans.
GraphrunStatus graphrun_session_run(GraphrunSession *session, const GraphrunInput *inputs, size_t count);

// Starts a run, and returns once the inputs have been copied. Its outputs can be read after graphrun_session_wait, if no call
// but graphrun_session_poll comes between.
GraphrunStatus graphrun_session_submit(GraphrunSession *session,
                                       const GraphrunInput *inputs,
                                       size_t count);

// Tells whether graphrun_session_wait would return at once.
GraphrunStatus graphrun_session_poll(GraphrunSession *session, bool *is_done);

// Waits for the run that was submitted, and gives its status.
GraphrunStatus graphrun_session_wait(GraphrunSession *session);

// Gives the dtype and the shape of an output of the last run.
GraphrunStatus graphrun_session_output_form(GraphrunSession *session, const char *name, GraphrunForm *form);

// Copies an output of the last run to `data` as `dtype`, which takes exactly `bytes`. A float can be read as any float, and an
// integer as any that holds it.
GraphrunStatus graphrun_session_read_output(GraphrunSession *session,
                                            const char *name,
                                            GraphrunDType dtype,
                                            void *data,
                                            size_t bytes);

// Makes a copy of an output of the last run within the device, which can be the input of any session there.
GraphrunStatus graphrun_session_copy_output(GraphrunSession *session, const char *name, GraphrunTensor **tensor);

// It first waits for any run that the device is still working on.
void graphrun_session_free(GraphrunSession *session);

// Makes a text with the path of each state on a line.
GraphrunStatus graphrun_state_list(GraphrunSession *session, char **text);

// Gives the dtype and the present shape of a state. That takes as long as reading it.
GraphrunStatus graphrun_state_form(GraphrunSession *session, const char *path, GraphrunForm *form);

// Copies a state to `data` as `dtype`, which takes exactly `bytes`. It refuses one that a failed run has left half written.
GraphrunStatus graphrun_state_read(GraphrunSession *session,
                                   const char *path,
                                   GraphrunDType dtype,
                                   void *data,
                                   size_t bytes);

// Replaces the whole of a state.
GraphrunStatus graphrun_state_write(GraphrunSession *session,
                                    const char *path,
                                    const GraphrunForm *form,
                                    const void *data,
                                    size_t bytes);

// Sets every state to zero, and empties those of paired inputs.
GraphrunStatus graphrun_state_reset(GraphrunSession *session);

// The message of the last call that failed on this thread, or "". It lasts until the next one fails there.
const char *graphrun_last_error(void);

// Gives the bytes that a tensor of this form takes.
GraphrunStatus graphrun_form_bytes(const GraphrunForm *form, size_t *bytes);

// Makes a tensor on `device` with a copy of `data`.
GraphrunStatus graphrun_tensor_upload(const GraphrunDevice *device,
                                      const GraphrunForm *form,
                                      const void *data,
                                      size_t bytes,
                                      GraphrunTensor **tensor);

// Gives its dtype and shape.
GraphrunStatus graphrun_tensor_form(const GraphrunTensor *tensor, GraphrunForm *form);

// Copies it to `data` as `dtype`, which takes exactly `bytes`.
GraphrunStatus graphrun_tensor_read(const GraphrunTensor *tensor, GraphrunDType dtype, void *data, size_t bytes);

// Runs that use the tensor keep what they need of it.
void graphrun_tensor_free(GraphrunTensor *tensor);

// Asks a VkPhysicalDevice of a VkInstance, which was made for `api_version`. The first argument is the host's
// vkGetInstanceProcAddr. It fails if the device is below graphrun's floor.
GraphrunStatus graphrun_requirements_query(void (*get_instance_proc_addr)(void),
                                           void *instance,
                                           uint32_t api_version,
                                           void *physical_device,
                                           GraphrunRequirements **requirements);

// Gives what to enable.
GraphrunStatus graphrun_requirements_needs(const GraphrunRequirements *requirements, GraphrunNeeds *needs);

// Calls vkCreateDevice with a VkDeviceCreateInfo and the features chained onto it, timeline semaphores among them where the
// device has those. The info must list the extensions, and have no core features. The VkDevice is the host's to destroy.
GraphrunStatus graphrun_requirements_create_device(const GraphrunRequirements *requirements,
                                                   const void *create_info,
                                                   void **vk_device);

// A device that was made from them does not need them.
void graphrun_requirements_free(GraphrunRequirements *requirements);

// Uses a VkDevice that meets the requirements, and a VkQueue of it. Of `options`, which may be null, only the cache and the
// memory limit apply. The VkDevice must outlive all that is made from the result, and no other thread may use the queue
// during a call into graphrun.
GraphrunStatus graphrun_device_from_vulkan(const GraphrunRequirements *requirements,
                                           void *vk_device,
                                           uint32_t queue_family,
                                           void *queue,
                                           const GraphrunDeviceOptions *options,
                                           GraphrunDevice **device);

// Makes a tensor of part of the host's VkBuffer, which has `size` bytes. Nothing is copied. The buffer needs a device address
// and the usages for storage and both transfers, and must outlive all work on the tensor. The tensor's address must be a
// multiple of 32, with room for its bytes rounded up to a multiple of 256.
GraphrunStatus graphrun_tensor_from_buffer(const GraphrunDevice *device,
                                           uint64_t buffer,
                                           uint64_t size,
                                           uint64_t offset,
                                           const GraphrunForm *form,
                                           GraphrunTensor **tensor);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GRAPHRUN_H */
