/* Makes each invalid call, then valid ones, on a black frame. Prints the number of boxes. */
#include <assert.h>
#include <stdio.h>

#include "library/y2r_detector.h"
#include "yolo2rknn_model.h"

enum { WIDTH = Y2R_INPUT_WIDTH, HEIGHT = Y2R_INPUT_HEIGHT };

int main(int argc, char **argv)
{
    static uint8_t black[WIDTH * HEIGHT * 3], white = 255;
    const y2r_frame valid_frame = {black, WIDTH, HEIGHT, Y2R_FRAME_BGR, 0, NULL};
    const y2r_frame unrecorded = {&white, 1, 1, Y2R_FRAME_GRAY, 0, NULL};
    const y2r_frame invalid_frames[] = {
        {NULL, WIDTH, HEIGHT, Y2R_FRAME_RGB, 0, NULL},
        {black, 0, HEIGHT, Y2R_FRAME_RGB, 0, NULL},
        {black, WIDTH, -1, Y2R_FRAME_RGB, 0, NULL},
        {black, Y2R_MAX_SIDE + 1, 1, Y2R_FRAME_RGB, 0, NULL},
        {black, WIDTH, HEIGHT, (y2r_format)7, 0, NULL},
        {black, WIDTH, HEIGHT, Y2R_FRAME_RGB, WIDTH, NULL}, /* A stride in pixels, not bytes. */
    };
    const y2r_placement placement = y2r_place(&Y2R_MODEL, WIDTH, HEIGHT);
    y2r_detector *detector;
    y2r_result result;

    assert(argc == 2);
    assert(y2r_open(&detector, NULL, argv[1], NULL) == Y2R_BAD_ARGUMENT && !detector);
    assert(y2r_open(&detector, &Y2R_MODEL, NULL, NULL) == Y2R_BAD_ARGUMENT && !detector);
    assert(y2r_open(&detector, &Y2R_MODEL, "/", NULL) == Y2R_BAD_FILE && !detector);
    assert(y2r_detect_frame(detector, &valid_frame, &result, NULL) == Y2R_BAD_ARGUMENT);
    assert(y2r_close(detector, NULL) == 0);

    assert(y2r_open(&detector, &Y2R_MODEL, argv[1], NULL) == 0);
    const int count = y2r_detect_frame(detector, &valid_frame, &result, NULL);
    assert(count > 0 && result.count == count);
    for (size_t i = 0; i < sizeof invalid_frames / sizeof *invalid_frames; i++)
        assert(y2r_detect_frame(detector, &invalid_frames[i], &result, NULL) == Y2R_BAD_FRAME &&
               !result.count);
    assert(y2r_detect_frame(detector, &unrecorded, &result, NULL) == Y2R_RUNTIME_FAILED && !result.count);
    y2r_model_of(detector)->score = 0.001;
    assert(y2r_detect_frame(detector, &valid_frame, &result, NULL) == Y2R_BELOW_FLOOR && !result.count);
    y2r_model_of(detector)->score = Y2R_MODEL.score;
    assert(y2r_detect_input(detector, black, &placement, &result, NULL) == count);

    printf("%d\n", count);
    return y2r_close(detector, NULL);
}
