/* See bench.h. */
#include "bench.h"

#include <stdio.h>

#define WARM_UP_FRAMES 3 /* Frames that are not counted, while caches fill and clocks rise. */

static const char *const STEP_NAMES[Y2R_STEP_COUNT] = {"letterbox", "input", "npu", "outputs", "decode"};

int run_bench(y2r_detector *detector, const y2r_frame *frame, int repeats, y2r_message *message)
{
    double means[Y2R_STEP_COUNT] = {0}, total = 0;
    for (int i = -WARM_UP_FRAMES; i < repeats; i++) {
        y2r_result result;
        const int count = y2r_detect_frame(detector, frame, &result, message);
        if (count < 0) return count;
        for (int step = 0; i >= 0 && step < Y2R_STEP_COUNT; step++)
            means[step] += result.milliseconds[step] / repeats;
    }
    printf("{\"width\": %d, \"height\": %d, \"frames\": %d, \"milliseconds\": {", frame->width, frame->height,
           repeats);
    for (int step = 0; step < Y2R_STEP_COUNT; step++) {
        printf("\"%s\": %.3f, ", STEP_NAMES[step], means[step]);
        total += means[step];
    }
    printf("\"total\": %.3f}, \"fps\": %.1f}\n", total, total > 0 ? 1000 / total : 0);
    return 0;
}
