/* See y2r_runtime.h. The only file that includes Rockchip's header. */
#include "y2r_runtime.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../yolo2rknn_model.h" /* For Y2R_RUNTIME_GENERATION alone: 1 is rknpu, 2 is rknpu2. */
#include "rknn_api.h"

#define KEY_PREFIX "yolo2rknn "
#define REMEDY "Use the .rknn that came with this board/ directory."
#define MAX_FILE_SIZE (1L << 30)

typedef struct {
    uint32_t channels, rows, columns;
} shape;

/* One of the runtime's outputs. */
typedef struct {
    rknn_tensor_attr attr;
    const y2r_output *model_output; /* The matching entry of y2r_model.outputs. */
    void *buffer;
} output_slot;

struct y2r_runtime {
    void *file; /* Kept until the end, since the runtime is not documented to copy it. */
    rknn_context context;
    int has_context;
    uint32_t count;
    output_slot *slots;    /* In the runtime's order. */
    rknn_output *requests; /* In the runtime's order. */
    y2r_tensor *tensors;   /* In the recorded order. */
};

static const char *get_remedy(int code)
{
    switch (code) {
    case -2: return "The NPU timed out. See the kernel's log.";
    case -3: return "The NPU is not available. Check that its driver is loaded, and that you may use it.";
    case -4: return "The runtime is out of memory. Free some, or use a smaller input.";
    case -6:
        return "The file is corrupt, or the runtime is older than the toolkit. Copy it again, or update.";
    case -10: return "The runtime and the NPU's driver do not match. Update both.";
    case -11: return "The file was precompiled for another driver. Use a toolkit and driver that match.";
    case -13: return "The file is for another chip. Build with the right --target.";
    case -14: return "The mini driver runs only precompiled models. Set quantize.precompile.";
    default: return "See what the runtime printed, and this code in rknn_api.h.";
    }
}

static int check_status(int code, const char *call, y2r_message *message)
{
    return code < 0
               ? y2r_fail(message, Y2R_RUNTIME_FAILED, "%s returned %d. %s", call, code, get_remedy(code))
               : 0;
}

static int query_runtime(y2r_runtime *runtime, rknn_query_cmd command, void *result, size_t size,
                         y2r_message *message)
{
    return check_status(rknn_query(runtime->context, command, result, (uint32_t)size), "rknn_query", message);
}

static int report_no_memory(y2r_message *message)
{
    return y2r_fail(message, Y2R_NO_MEMORY, "Cannot allocate the model's buffers. Free some memory.");
}

/* ---- Loading ---- */

static int read_model(y2r_runtime *runtime, const char *path, uint32_t *size, y2r_message *message)
{
    FILE *file = fopen(path, "rb");
    if (!file) return y2r_fail(message, Y2R_BAD_FILE, "Cannot open %s: %s.", path, strerror(errno));
    const long length = fseek(file, 0, SEEK_END) ? -1 : ftell(file);
    int error = 0;
    if (length < 1 || length > MAX_FILE_SIZE || fseek(file, 0, SEEK_SET))
        error =
            y2r_fail(message, Y2R_BAD_FILE, "%s is empty, over 1 GB, or not a file. Name the .rknn.", path);
    else if (!(runtime->file = malloc((size_t)length))) error = report_no_memory(message);
    else if (fread(runtime->file, (size_t)length, 1, file) != 1)
        error = y2r_fail(message, Y2R_BAD_FILE, "Cannot read all of %s. Copy it again.", path);
    fclose(file);
    *size = (uint32_t)length;
    return error;
}

static int load_model(y2r_runtime *runtime, const char *path, y2r_message *message)
{
    uint32_t size = 0;
    const int error = read_model(runtime, path, &size, message);
    if (error) return error;
#if Y2R_RUNTIME_GENERATION == 1
    const int code = rknn_init(&runtime->context, runtime->file, size, 0);
#else
    const int code = rknn_init(&runtime->context, runtime->file, size, 0, NULL);
#endif
    runtime->has_context = code >= 0;
    return check_status(code, "rknn_init", message);
}

/* ---- Validation against the y2r_model ---- */

#if Y2R_RUNTIME_GENERATION == 2 /* The first generation cannot report a key. */
static int check_key(y2r_runtime *runtime, const y2r_model *model, y2r_message *message)
{
    rknn_custom_string custom;
    memset(&custom, 0, sizeof custom);
    const int error = query_runtime(runtime, RKNN_QUERY_CUSTOM_STRING, &custom, sizeof custom, message);
    if (error) return error;
    custom.string[sizeof custom.string - 1] = '\0';
    if (strncmp(custom.string, KEY_PREFIX, strlen(KEY_PREFIX)))
        return y2r_fail(message, Y2R_WRONG_MODEL, "The .rknn was not built by yolo2rknn. " REMEDY);
    char *key = custom.string + strlen(KEY_PREFIX);
    key[strcspn(key, " \n")] = '\0';
    if (!strcmp(key, model->key)) return 0;
    return y2r_fail(message, Y2R_WRONG_MODEL, "The .rknn is build %.64s, and the program is for %s. " REMEDY,
                    key, model->key);
}
#endif

/* Returns the size of `axis`, counted from the innermost, which the first generation lists first. */
static uint32_t get_dimension(const rknn_tensor_attr *attr, uint32_t axis)
{
    if (axis >= attr->n_dims || attr->n_dims > sizeof attr->dims / sizeof *attr->dims) return 1;
    return attr->dims[Y2R_RUNTIME_GENERATION == 1 ? axis : attr->n_dims - 1 - axis];
}

static shape get_shape(const rknn_tensor_attr *attr, int channels_last)
{
    const shape nchw = {get_dimension(attr, 2), get_dimension(attr, 1), get_dimension(attr, 0)};
    const shape nhwc = {get_dimension(attr, 0), get_dimension(attr, 2), get_dimension(attr, 1)};
    return channels_last ? nhwc : nchw;
}

static int has_shape(const rknn_tensor_attr *attr, int channels_last, int channels, int rows, int columns)
{
    const shape actual = get_shape(attr, channels_last);
    return actual.channels == (uint32_t)channels && actual.rows == (uint32_t)rows &&
           actual.columns == (uint32_t)columns && get_dimension(attr, 3) == 1;
}

static int check_input(y2r_runtime *runtime, const y2r_model *model, y2r_message *message)
{
    rknn_input_output_num counts = {0, 0};
    int error = query_runtime(runtime, RKNN_QUERY_IN_OUT_NUM, &counts, sizeof counts, message);
    if (error) return error;
    if (counts.n_input != 1 || counts.n_output != runtime->count)
        return y2r_fail(message, Y2R_WRONG_MODEL,
                        "The .rknn has %u inputs and %u outputs, not 1 and %d. " REMEDY,
                        (unsigned)counts.n_input, (unsigned)counts.n_output, model->output_count);
    rknn_tensor_attr attr;
    memset(&attr, 0, sizeof attr);
    if ((error = query_runtime(runtime, RKNN_QUERY_INPUT_ATTR, &attr, sizeof attr, message))) return error;
    const int channels = model->color == Y2R_GRAY ? 1 : 3, channels_last = attr.fmt == RKNN_TENSOR_NHWC;
    if (has_shape(&attr, channels_last, channels, model->height, model->width)) return 0;
    const shape actual = get_shape(&attr, channels_last);
    return y2r_fail(message, Y2R_WRONG_MODEL,
                    "The .rknn takes %u x %u x %u pixels, not %d x %d x %d. " REMEDY,
                    (unsigned)actual.columns, (unsigned)actual.rows, (unsigned)actual.channels, model->width,
                    model->height, channels);
}

/* Returns the unassigned slot with the output's name and shape. The first generation renames outputs;
 * there it is the first of that shape, so that outputs of one shape keep their recorded order. */
static output_slot *find_slot(y2r_runtime *runtime, const y2r_output *output)
{
    output_slot *first_match = NULL;
    for (output_slot *slot = runtime->slots; slot < runtime->slots + runtime->count; slot++) {
        const int is_match =
            !slot->model_output && has_shape(&slot->attr, 0, output->channels, output->rows, output->columns);
        if (!strncmp(slot->attr.name, output->name, sizeof slot->attr.name)) return is_match ? slot : NULL;
        if (is_match && !first_match) first_match = slot;
    }
    return first_match;
}

static int match_outputs(y2r_runtime *runtime, const y2r_model *model, y2r_message *message)
{
    for (uint32_t i = 0; i < runtime->count; i++) {
        rknn_tensor_attr *attr = &runtime->slots[i].attr;
        attr->index = i;
        const int error = query_runtime(runtime, RKNN_QUERY_OUTPUT_ATTR, attr, sizeof *attr, message);
        if (error) return error;
    }
    for (int position = 0; position < model->output_count; position++) {
        const y2r_output *output = model->outputs;
        while (output->position != position) output++;
        output_slot *slot = find_slot(runtime, output);
        if (!slot)
            return y2r_fail(message, Y2R_WRONG_MODEL, "The .rknn has no output %s of %d x %d x %d. " REMEDY,
                            output->name, output->channels, output->rows, output->columns);
        slot->model_output = output;
    }
    return 0;
}

/* ---- Running ---- */

/* The decoder reads 8-bit values directly, which is fastest. The runtime converts other types to float. */
static int allocate_outputs(y2r_runtime *runtime, y2r_message *message)
{
    for (output_slot *slot = runtime->slots; slot < runtime->slots + runtime->count; slot++) {
        const rknn_tensor_attr *attr = &slot->attr;
        const y2r_output *output = slot->model_output;
        const int is_8_bit = (attr->type == RKNN_TENSOR_INT8 || attr->type == RKNN_TENSOR_UINT8) &&
                             attr->qnt_type == RKNN_TENSOR_QNT_AFFINE_ASYMMETRIC;
        const size_t size =
            (size_t)(output->channels * output->rows * output->columns) * (is_8_bit ? 1 : sizeof(float));
        if (!(slot->buffer = malloc(size))) return report_no_memory(message);
        const y2r_tensor tensor = {slot->buffer, size, is_8_bit ? (int)attr->type : (int)Y2R_FLOAT32,
                                   attr->scale, (int32_t)attr->zp};
        runtime->tensors[output->position] = tensor;
    }
    return 0;
}

int y2r_runtime_open(y2r_runtime **opened, const y2r_model *model, const char *path, y2r_message *message)
{
    y2r_runtime *runtime = (y2r_runtime *)calloc(1, sizeof *runtime);
    *opened = NULL;
    if (!runtime) return report_no_memory(message);
    runtime->count = (uint32_t)model->output_count;
    runtime->slots = (output_slot *)calloc(runtime->count, sizeof *runtime->slots);
    runtime->requests = (rknn_output *)calloc(runtime->count, sizeof *runtime->requests);
    runtime->tensors = (y2r_tensor *)calloc(runtime->count, sizeof *runtime->tensors);

    int error = runtime->slots && runtime->requests && runtime->tensors ? 0 : report_no_memory(message);
    if (!error) error = load_model(runtime, path, message);
#if Y2R_RUNTIME_GENERATION == 2
    if (!error) error = check_key(runtime, model, message);
#endif
    if (!error) error = check_input(runtime, model, message);
    if (!error) error = match_outputs(runtime, model, message);
    if (!error) error = allocate_outputs(runtime, message);
    if (error) y2r_runtime_close(runtime, NULL); /* The first failure is the one to report. */
    else *opened = runtime;
    return error;
}

int y2r_runtime_set_input(y2r_runtime *runtime, uint8_t *pixels, size_t size, y2r_message *message)
{
    rknn_input input;
    memset(&input, 0, sizeof input);
    input.buf = pixels;
    input.size = (uint32_t)size;
    input.type = RKNN_TENSOR_UINT8;
    input.fmt = RKNN_TENSOR_NHWC;
    return check_status(rknn_inputs_set(runtime->context, 1, &input), "rknn_inputs_set", message);
}

int y2r_runtime_run(y2r_runtime *runtime, y2r_message *message)
{
    return check_status(rknn_run(runtime->context, NULL), "rknn_run", message);
}

int y2r_runtime_get_outputs(y2r_runtime *runtime, const y2r_tensor **tensors, y2r_message *message)
{
    for (uint32_t i = 0; i < runtime->count; i++) {
        const y2r_tensor *tensor = &runtime->tensors[runtime->slots[i].model_output->position];
        rknn_output *request = &runtime->requests[i];
        request->index = i;
        request->want_float = tensor->type == Y2R_FLOAT32;
        request->is_prealloc = 1;
        request->buf = runtime->slots[i].buffer;
        request->size = (uint32_t)tensor->size;
    }
    *tensors = runtime->tensors;
    const int code = rknn_outputs_get(runtime->context, runtime->count, runtime->requests, NULL);
    return check_status(code, "rknn_outputs_get", message);
}

int y2r_runtime_release_outputs(y2r_runtime *runtime, y2r_message *message)
{
    const int code = rknn_outputs_release(runtime->context, runtime->count, runtime->requests);
    return check_status(code, "rknn_outputs_release", message);
}

int y2r_runtime_close(y2r_runtime *runtime, y2r_message *message)
{
    if (!runtime) return 0;
    const int code = runtime->has_context ? rknn_destroy(runtime->context) : 0;
    for (uint32_t i = 0; runtime->slots && i < runtime->count; i++) free(runtime->slots[i].buffer);
    free(runtime->slots);
    free(runtime->requests);
    free(runtime->tensors);
    free(runtime->file);
    free(runtime);
    return check_status(code, "rknn_destroy", message);
}
