/* Reading frames from a file: binary PPM and PGM, or raw NV12. A file may hold one frame after another. */
#ifndef FRAME_FILE_H
#define FRAME_FILE_H

#include <stdio.h>

#include "../library/y2r_frame.h"
#include "../library/y2r_message.h"

typedef struct {
    const char *path;
    FILE *stream;
    int is_raw;
    long count;      /* Of the frames read so far. */
    y2r_frame frame; /* The last of them. */
    uint8_t *buffer;
    size_t buffer_size;
} frame_file;

/* `raw` gives the size, format and stride of raw frames, and is NULL for PPM. Returns 0 or a negative code.
 * Close the file either way. */
int frame_file_open(frame_file *file, const char *path, const y2r_frame *raw, y2r_message *message);

/* Returns 1 for a frame, 0 after the last, or a negative code. A file without frames is an error. */
int frame_file_next(frame_file *file, y2r_message *message);

void frame_file_close(frame_file *file);

#endif
