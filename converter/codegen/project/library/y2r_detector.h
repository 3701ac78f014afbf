/* The library: open a .rknn, detect on one frame after another, close.
 *
 * C99, usable from C++. All memory is allocated in y2r_open. Give each thread a detector of its own.
 * Each function returns a negative code if it fails, and then writes the message.
 */
#ifndef Y2R_DETECTOR_H
#define Y2R_DETECTOR_H

#include "../yolo2rknn.h"
#include "y2r_frame.h"
#include "y2r_message.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct y2r_detector y2r_detector;

/* The steps of one frame. */
enum { Y2R_STEP_LETTERBOX, Y2R_STEP_INPUT, Y2R_STEP_NPU, Y2R_STEP_OUTPUTS, Y2R_STEP_DECODE, Y2R_STEP_COUNT };

typedef struct {
    const y2r_box *boxes; /* By descending score, in frame pixels. Valid until the detector's next call. */
    int count;
    double milliseconds[Y2R_STEP_COUNT];
} y2r_result;

/* Loads the .rknn, and fails unless it matches `model`: &Y2R_MODEL, or a copy with other thresholds.
 * On failure, *detector is NULL and nothing is left to close. */
int y2r_open(y2r_detector **detector, const y2r_model *model, const char *rknn_path, y2r_message *message);

/* Returns the detector's copy of the model. Between frames, change its thresholds or lower its max_boxes. */
y2r_model *y2r_model_of(y2r_detector *detector);

/* Returns the number of boxes. After a failure the result is empty, and the detector can be tried again. */
int y2r_detect_frame(y2r_detector *detector, const y2r_frame *frame, y2r_result *result,
                     y2r_message *message);

/* The same for an input of y2r_input_size bytes that is already letterboxed by `placement`, as by RGA. */
int y2r_detect_input(y2r_detector *detector, uint8_t *input, const y2r_placement *placement,
                     y2r_result *result, y2r_message *message);

/* Frees everything, even if it fails. Accepts NULL. */
int y2r_close(y2r_detector *detector, y2r_message *message);

#ifdef __cplusplus
}
#endif

#endif
