/* --selftest: whether this board finds, in the synthesized frames, the boxes that the PC found. */
#ifndef SELFTEST_H
#define SELFTEST_H

#include "../library/y2r_detector.h"

#define SELFTEST_MAX_BOXES 2000 /* Open the detector with this max_boxes. */

enum { SELFTEST_PASSED, SELFTEST_FAILED, SELFTEST_NOT_JUDGED };

/* The reference boxes of one frame. The first `box_count` are its detections. The rest are the candidates:
 * all boxes down to a lower score, before NMS. */
typedef struct {
    const y2r_box *boxes;
    int box_count, candidate_count;
} selftest_frame;

/* Writes the path of the frame `index`, counted from 0, below `directory`. */
void format_selftest_path(char *path, size_t size, const char *directory, int index);

/* Prints the comparison. Returns one of the verdicts above, or a negative code. */
int run_selftest(y2r_detector *detector, const char *directory, y2r_message *message);

#endif
