/* --bench: the mean time of each step, and frames per second. */
#ifndef BENCH_H
#define BENCH_H

#include "../library/y2r_detector.h"

/* Runs detection on `frame` `repeats` times, and prints a line of JSON. Returns 0 or a negative code. */
int run_bench(y2r_detector *detector, const y2r_frame *frame, int repeats, y2r_message *message);

#endif
