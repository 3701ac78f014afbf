/* Preprocessing of a camera frame, as in `yolo2rknn verify`: color conversion, resizing and padding. */
#ifndef Y2R_FRAME_H
#define Y2R_FRAME_H

#include "../yolo2rknn.h"

#ifdef __cplusplus
extern "C" {
#endif

#define Y2R_MAX_SIDE 32768

typedef enum {
    Y2R_FRAME_RGB,
    Y2R_FRAME_BGR,
    Y2R_FRAME_GRAY,
    Y2R_FRAME_NV12,     /* BT.601 with luma from 16 to 235, as video decoders and OpenCV have it. */
    Y2R_FRAME_NV12_FULL /* BT.601 with luma from 0 to 255, as JPEG and many camera pipelines have it. */
} y2r_format;

typedef struct {
    const uint8_t *data;
    int width, height;
    y2r_format format;
    size_t stride;     /* Bytes from one row to the next, in both planes of NV12. 0 if rows have no gaps. */
    const uint8_t *uv; /* NV12's second plane. NULL if it follows the last row of the first. */
} y2r_frame;

/* Returns whether the frame has data, a known format, sides up to Y2R_MAX_SIDE and a sufficient stride. */
int y2r_frame_is_valid(const y2r_frame *frame);

/* Returns the size in bytes of a valid frame with contiguous planes. */
size_t y2r_frame_size(const y2r_frame *frame);

/* Returns the size in bytes of the model's input. */
size_t y2r_input_size(const y2r_model *model);

/* Fills all of `input` from a valid frame. `placement` is the result of y2r_place for the frame's size. */
void y2r_fill_input(const y2r_model *model, const y2r_frame *frame, const y2r_placement *placement,
                    uint8_t *input);

#ifdef __cplusplus
}
#endif

#endif
