/* The program's command line. */
#ifndef OPTIONS_H
#define OPTIONS_H

#include "../library/y2r_frame.h"
#include "../library/y2r_message.h"

typedef struct {
    const char *model; /* NULL for the default. */
    char **files;
    int file_count;
    y2r_frame raw; /* The layout of raw frames. Its width is 0 without --nv12. */
    double score;  /* 0 for the model's thresholds. */
    int help, selftest, bench, repeats;
} options;

extern const char USAGE[];

/* Returns 0 or a negative code. It reorders `argv`. */
int parse_options(options *settings, int argc, char **argv, y2r_message *message);

#endif
