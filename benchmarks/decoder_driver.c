/* Runs the decoder on the frames that c_harness.py writes to standard input, and prints a line for each:
 * the count or error, the placement, then the boxes. Buffers are of the exact size, for the sanitizers. */
#include <stdio.h>
#include <stdlib.h>

#include "yolo2rknn_model.h"

#ifdef DETECT /* Another decoder to run instead. */
int DETECT(const y2r_model *, const y2r_tensor *, int, const y2r_placement *, y2r_box *, int);
#else
#define DETECT y2r_detect
#endif

static void read_bytes(void *destination, size_t size)
{
    if (fread(destination, 1, size, stdin) != size) exit(1);
}

int main(void)
{
    struct { double score; int32_t width, height, capacity, count; } frame;
    struct { uint32_t size; int32_t type; float scale; int32_t zero_point; } header;
    while (fread(&frame, sizeof frame, 1, stdin) == 1) {
        y2r_model model = Y2R_MODEL;
        if (frame.score >= 0) model.score = frame.score;
        const int capacity = frame.capacity < 0 ? Y2R_CAPACITY : frame.capacity;
        y2r_box *boxes = (y2r_box *)malloc((size_t)capacity * sizeof *boxes);
        y2r_tensor outputs[16];
        void *data[16];
        for (int i = 0; i < frame.count; i++) {
            read_bytes(&header, sizeof header);
            read_bytes(data[i] = malloc(header.size), header.size);
            const y2r_tensor tensor = {data[i], header.size, header.type, header.scale, header.zero_point};
            outputs[i] = tensor;
        }
        const y2r_placement placement = y2r_place(&model, frame.width, frame.height);
        const int count = DETECT(&model, outputs, frame.count, &placement, boxes, capacity);
        printf("%d %d %d %d %d", count, placement.width, placement.height, placement.left, placement.top);
        for (const y2r_box *box = boxes; count > 0 && box < boxes + count; box++)
            printf(" %.9g %.9g %.9g %.9g %.9g %d", (double)box->left, (double)box->top, (double)box->right,
                   (double)box->bottom, (double)box->score, box->class_id);
        printf("\n");
        for (int i = 0; i < frame.count; i++) free(data[i]);
        free(boxes);
    }
    return 0;
}
