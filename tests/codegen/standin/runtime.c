/* A stand-in for Rockchip's runtime. It runs no network: for an input within one gray level of a recorded
 * one, it returns the recorded outputs. A call that breaks the runtime's rules aborts the program.
 *
 * In the environment, STANDIN_RECORDING names another recording, and STANDIN_FAIL="N CODE" makes the Nth
 * call return CODE. recording.py has the file's format. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "rknn_api.h"

#define REQUIRE(condition)                                                                                   \
    ((condition) ? (void)0 : (fputs("stand-in: not " #condition "\n", stderr), abort()))
#define MAX_OUTPUTS 16

typedef struct {
    char name[64];
    uint32_t channels, rows, columns, type, qnt_type;
    int32_t zero_point;
    float scale;
} recorded_output;

typedef struct {
    struct {
        uint32_t width, height, channels, output_count, frame_count;
    } header;
    recorded_output outputs[MAX_OUTPUTS];
    size_t input_size, frame_size;
    uint8_t *frames; /* Each is an input, then its outputs. */
    const uint8_t *current;
    int has_run, outputs_held;
    void *allocated_buffers[MAX_OUTPUTS];
    rknn_custom_string custom;
} session;

static int get_injected_failure(const char *call)
{
    static int calls;
    const char *setting = getenv("STANDIN_FAIL");
    int failing, code;
    if (!setting || sscanf(setting, "%d %d", &failing, &code) != 2 || ++calls != failing) return 0;
    fprintf(stderr, "stand-in: failing %s\n", call);
    return code;
}

static size_t count_values(const recorded_output *output)
{
    return (size_t)output->channels * output->rows * output->columns;
}

/* Float16 outputs are recorded as float32. */
static size_t get_recorded_size(const recorded_output *output)
{
    return count_values(output) * (output->type == RKNN_TENSOR_FLOAT16 ? sizeof(float) : 1);
}

/* The toolkit stores the custom string as plain text, so it is read from the real file. */
static void find_custom_string(rknn_custom_string *custom, const char *file, size_t size)
{
    static const char start[] = "yolo2rknn ";
    for (size_t offset = 0; offset + strlen(start) <= size; offset++) {
        if (file[offset] != *start || memcmp(file + offset, start, strlen(start))) continue;
        for (size_t i = 0; i < sizeof custom->string && offset + i < size && file[offset + i] >= ' ' &&
                           file[offset + i] != '"';
             i++)
            custom->string[i] = file[offset + i];
        return;
    }
}

#if STANDIN_GENERATION == 1
int rknn_init(rknn_context *context, void *file, uint32_t size, uint32_t flags)
{
#else
int rknn_init(rknn_context *context, void *file, uint32_t size, uint32_t flags, void *extension)
{
    REQUIRE(!extension);
#endif
    REQUIRE(file && size && !flags);
    const int failure = get_injected_failure(__func__);
    if (failure) return failure;
    session *state = calloc(1, sizeof *state);
    if (!state) return -4;
    FILE *stream = fopen(getenv("STANDIN_RECORDING") ? getenv("STANDIN_RECORDING") : STANDIN_RECORDING, "rb");
    REQUIRE(stream && fread(&state->header, sizeof state->header, 1, stream) &&
            state->header.output_count <= MAX_OUTPUTS);
    REQUIRE(fread(state->outputs, state->header.output_count * sizeof *state->outputs, 1, stream));
    state->frame_size = state->input_size =
        (size_t)state->header.width * state->header.height * state->header.channels;
    for (uint32_t i = 0; i < state->header.output_count; i++)
        state->frame_size += get_recorded_size(&state->outputs[i]);
    state->frames = malloc(state->header.frame_count * state->frame_size);
    REQUIRE(!state->frames || fread(state->frames, state->header.frame_count * state->frame_size, 1, stream));
    fclose(stream);
    if (!state->frames) return free(state), -4;
    find_custom_string(&state->custom, file, size);
    *context = (rknn_context)state;
    return 0;
}

/* The first generation lists the innermost axis first. */
static void set_dims(rknn_tensor_attr *attr, uint32_t outer, uint32_t middle, uint32_t inner)
{
    const uint32_t dims[] = {1, outer, middle, inner};
    attr->n_dims = 4;
    for (int i = 0; i < 4; i++) attr->dims[i] = dims[STANDIN_GENERATION == 1 ? 3 - i : i];
}

int rknn_query(rknn_context context, rknn_query_cmd command, void *result, uint32_t size)
{
    const session *state = (const session *)context;
    rknn_tensor_attr *attr = result;
    const int failure = get_injected_failure(__func__);
    if (failure) return failure;
    switch (command) {
    case RKNN_QUERY_IN_OUT_NUM:
        REQUIRE(size == sizeof(rknn_input_output_num));
        *(rknn_input_output_num *)result = (rknn_input_output_num){1, state->header.output_count};
        break;
#if STANDIN_GENERATION == 2
    case RKNN_QUERY_CUSTOM_STRING:
        REQUIRE(size == sizeof state->custom);
        memcpy(result, &state->custom, size);
        break;
#endif
    case RKNN_QUERY_INPUT_ATTR:
        REQUIRE(size == sizeof *attr && attr->index == 0);
        attr->fmt = STANDIN_GENERATION == 1 ? RKNN_TENSOR_NCHW : RKNN_TENSOR_NHWC;
        if (attr->fmt == RKNN_TENSOR_NCHW)
            set_dims(attr, state->header.channels, state->header.height, state->header.width);
        else set_dims(attr, state->header.height, state->header.width, state->header.channels);
        break;
    case RKNN_QUERY_OUTPUT_ATTR:
        REQUIRE(size == sizeof *attr && attr->index < state->header.output_count);
        const recorded_output *output = &state->outputs[attr->index];
        memcpy(attr->name, output->name, sizeof output->name);
        set_dims(attr, output->channels, output->rows, output->columns);
        attr->fmt = RKNN_TENSOR_NCHW;
        attr->type = (rknn_tensor_type)output->type;
        attr->qnt_type = (rknn_tensor_qnt_type)output->qnt_type;
        attr->scale = output->scale;
        memcpy(&attr->zp, &output->zero_point, sizeof attr->zp);
        break;
    }
    return 0;
}

int rknn_inputs_set(rknn_context context, uint32_t count, rknn_input *input)
{
    session *state = (session *)context;
    REQUIRE(count == 1 && input->index == 0 && input->size == state->input_size && !input->pass_through);
    REQUIRE(input->type == RKNN_TENSOR_UINT8 && input->fmt == RKNN_TENSOR_NHWC && !state->outputs_held);
    state->current = NULL;
    state->has_run = 0;
    const int failure = get_injected_failure(__func__);
    if (failure) return failure;
    for (uint32_t frame = 0; frame < state->header.frame_count && !state->current; frame++) {
        const uint8_t *recorded = state->frames + frame * state->frame_size, *actual = input->buf;
        size_t offset = 0;
        while (offset < state->input_size && abs(recorded[offset] - actual[offset]) <= 1) offset++;
        if (offset == state->input_size) state->current = recorded;
    }
    if (!state->current) fputs("stand-in: no outputs were recorded for this input\n", stderr);
    return state->current ? 0 : -8;
}

int rknn_run(rknn_context context, void *extension)
{
    session *state = (session *)context;
    REQUIRE(state->current && !extension);
    const int failure = get_injected_failure(__func__);
    state->has_run = !failure;
    return failure;
}

int rknn_outputs_get(rknn_context context, uint32_t count, rknn_output *requests, void *extension)
{
    session *state = (session *)context;
    REQUIRE(state->has_run && !state->outputs_held && count == state->header.output_count && !extension);
    const int failure = get_injected_failure(__func__);
    if (failure) return failure;
    const uint8_t *data = state->current + state->input_size;
    for (uint32_t i = 0; i < count; data += get_recorded_size(&state->outputs[i++])) {
        const recorded_output *output = &state->outputs[i];
        rknn_output *request = &requests[i];
        const int is_float = output->type == RKNN_TENSOR_FLOAT16;
        const uint32_t size = (uint32_t)(count_values(output) * (request->want_float ? sizeof(float) : 1));
        REQUIRE(request->index == i && (request->want_float || !is_float));
        if (!request->is_prealloc) request->buf = state->allocated_buffers[i] = malloc(request->size = size);
        REQUIRE(request->buf && request->size == size);
        if (is_float || !request->want_float) {
            memcpy(request->buf, data, size);
            continue;
        }
        for (size_t offset = 0; offset < count_values(output); offset++) {
            const int raw = output->type == RKNN_TENSOR_INT8 ? (int8_t)data[offset] : data[offset];
            ((float *)request->buf)[offset] = (float)(raw - output->zero_point) * output->scale;
        }
    }
    state->outputs_held = 1;
    return 0;
}

int rknn_outputs_release(rknn_context context, uint32_t count, rknn_output *requests)
{
    session *state = (session *)context;
    REQUIRE(state->outputs_held && count == state->header.output_count && requests);
    for (uint32_t i = 0; i < count; i++) free(state->allocated_buffers[i]);
    memset(state->allocated_buffers, 0, sizeof state->allocated_buffers);
    state->outputs_held = 0;
    return get_injected_failure(__func__);
}

int rknn_destroy(rknn_context context)
{
    session *state = (session *)context;
    REQUIRE(state && !state->outputs_held);
    free(state->frames);
    free(state);
    return get_injected_failure(__func__);
}
