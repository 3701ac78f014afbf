/* Letterboxes the frames that test_frame.py writes to standard input, and writes each input back.
 * Buffers are of the exact size, for the sanitizers. */
#include <stdio.h>
#include <stdlib.h>

#include "library/y2r_frame.h"
#include "yolo2rknn_model.h"

static uint8_t *read_bytes(size_t size)
{
    uint8_t *bytes = size ? (uint8_t *)malloc(size) : NULL;
    if (size && fread(bytes, size, 1, stdin) != 1) exit(1);
    return bytes;
}

int main(void)
{
    struct {
        int32_t model_width, model_height, color, resize, pad, width, height, format;
        uint32_t stride, size, uv_size;
    } header;
    while (fread(&header, sizeof header, 1, stdin) == 1) {
        y2r_model model = Y2R_MODEL;
        model.width = header.model_width;
        model.height = header.model_height;
        model.color = (y2r_color)header.color;
        model.resize = (y2r_resize)header.resize;
        model.pad = header.pad;
        uint8_t *data = read_bytes(header.size), *uv = read_bytes(header.uv_size),
                *input = (uint8_t *)malloc(y2r_input_size(&model));
        const y2r_frame frame = {data, header.width, header.height, (y2r_format)header.format, header.stride,
                                 uv};
        if (!y2r_frame_is_valid(&frame)) return 2;
        const y2r_placement placement = y2r_place(&model, frame.width, frame.height);
        y2r_fill_input(&model, &frame, &placement, input);
        fwrite(input, y2r_input_size(&model), 1, stdout);
        free(data);
        free(uv);
        free(input);
    }
    return 0;
}
