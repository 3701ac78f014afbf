/* See y2r_detector.h. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L /* For clock_gettime. */
#endif
#include "y2r_detector.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "y2r_runtime.h"

#define MAX_BOX_COUNT 1000000

struct y2r_detector {
    y2r_model model;
    y2r_runtime *runtime;
    uint8_t *input;
    y2r_box *boxes;
    int capacity;
};

/* Returns the milliseconds since *start_ms, and sets it to the current time. */
static double restart_timer(double *start_ms)
{
    struct timespec time;
    if (clock_gettime(CLOCK_MONOTONIC, &time)) return 0;
    const double previous_ms = *start_ms;
    *start_ms = (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
    return *start_ms - previous_ms;
}

static int report_decoder_error(int code, y2r_message *message)
{
    return y2r_fail(message, code, "%s", y2r_error(code));
}

int y2r_open(y2r_detector **opened, const y2r_model *model, const char *rknn_path, y2r_message *message)
{
    if (opened) *opened = NULL;
    int error = opened && rknn_path ? y2r_check_thresholds(model) : Y2R_BAD_ARGUMENT;
    if (error) return report_decoder_error(error, message);

    y2r_detector *detector = (y2r_detector *)calloc(1, sizeof *detector);
    if (detector) {
        detector->model = *model;
        detector->capacity =
            (model->max_boxes < MAX_BOX_COUNT ? model->max_boxes : MAX_BOX_COUNT) + Y2R_SPARE_BOXES;
        detector->boxes = (y2r_box *)calloc((size_t)detector->capacity, sizeof *detector->boxes);
        detector->input = (uint8_t *)malloc(y2r_input_size(model));
    }
    if (detector && detector->boxes && detector->input)
        error = y2r_runtime_open(&detector->runtime, &detector->model, rknn_path, message);
    else error = y2r_fail(message, Y2R_NO_MEMORY, "Cannot allocate the detector. Free some memory.");
    if (error) y2r_close(detector, NULL);
    else *opened = detector;
    return error;
}

y2r_model *y2r_model_of(y2r_detector *detector) { return &detector->model; }

int y2r_detect_frame(y2r_detector *detector, const y2r_frame *frame, y2r_result *result, y2r_message *message)
{
    if (result) memset(result, 0, sizeof *result);
    if (!detector || !result) return report_decoder_error(Y2R_BAD_ARGUMENT, message);
    if (!y2r_frame_is_valid(frame))
        return y2r_fail(
            message, Y2R_BAD_FRAME,
            "The frame needs data, a y2r_format, sides from 1 to %d, and a stride in bytes that is 0 "
            "or holds a row.",
            Y2R_MAX_SIDE);
    double start_ms = 0;
    restart_timer(&start_ms);
    const y2r_placement placement = y2r_place(&detector->model, frame->width, frame->height);
    y2r_fill_input(&detector->model, frame, &placement, detector->input); /* RGA can do this step. */
    const double letterbox_ms = restart_timer(&start_ms);

    const int count = y2r_detect_input(detector, detector->input, &placement, result, message);
    result->milliseconds[Y2R_STEP_LETTERBOX] = letterbox_ms;
    return count;
}

int y2r_detect_input(y2r_detector *detector, uint8_t *input, const y2r_placement *placement,
                     y2r_result *result, y2r_message *message)
{
    if (result) memset(result, 0, sizeof *result);
    if (!detector || !input || !placement || !result) return report_decoder_error(Y2R_BAD_ARGUMENT, message);
    const y2r_model *model = &detector->model;
    const y2r_tensor *tensors = NULL;
    double start_ms = 0;
    int error;

    restart_timer(&start_ms);
    if ((error = y2r_runtime_set_input(detector->runtime, input, y2r_input_size(model), message)))
        return error;
    result->milliseconds[Y2R_STEP_INPUT] = restart_timer(&start_ms);
    if ((error = y2r_runtime_run(detector->runtime, message))) return error;
    result->milliseconds[Y2R_STEP_NPU] = restart_timer(&start_ms);
    if ((error = y2r_runtime_get_outputs(detector->runtime, &tensors, message))) return error;
    result->milliseconds[Y2R_STEP_OUTPUTS] = restart_timer(&start_ms);
    const int count =
        y2r_detect(model, tensors, model->output_count, placement, detector->boxes, detector->capacity);
    result->milliseconds[Y2R_STEP_DECODE] = restart_timer(&start_ms);
    error = y2r_runtime_release_outputs(detector->runtime, message);
    result->milliseconds[Y2R_STEP_OUTPUTS] += restart_timer(&start_ms);

    if (count < 0) return report_decoder_error(count, message);
    if (error) return error;
    result->boxes = detector->boxes;
    return result->count = count;
}

int y2r_close(y2r_detector *detector, y2r_message *message)
{
    if (!detector) return 0;
    const int error = y2r_runtime_close(detector->runtime, message);
    free(detector->input);
    free(detector->boxes);
    free(detector);
    return error;
}
