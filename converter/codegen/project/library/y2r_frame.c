/* See y2r_frame.h. The arithmetic is fixed point, and rounds where OpenCV's bilinear resize does. */
#include "y2r_frame.h"

#include <math.h>
#include <string.h>

enum { WEIGHT_BITS = 11, FULL_WEIGHT = 1 << WEIGHT_BITS };
enum { STRIP_WIDTH = 256 }; /* Columns scaled at a time, so that their taps fit on the stack. */

typedef struct {
    int red, green, blue;
} pixel;

/* The two source rows, or columns, that are interpolated into a scaled one. */
typedef struct {
    size_t first, second;
    int weight; /* Of the second. */
} taps;

/* A frame with its default strides and chroma pointer resolved. */
typedef struct {
    y2r_format format;
    const uint8_t *data, *uv; /* `uv` is NULL except in NV12. */
    size_t stride, uv_stride;
} planes;

/* YUV to RGB: the luma of black, then factors in units of 2^-20. */
typedef struct {
    int black, luma, red_v, green_u, green_v, blue_u;
} yuv_matrix;

static const yuv_matrix LIMITED_RANGE = {16, 1220542, 1673527, 409993, 852492, 2116026};
static const yuv_matrix FULL_RANGE = {0, 1048576, 1470104, 360853, 748826, 1858077};

static int is_nv12(const y2r_frame *frame)
{
    return frame->format == Y2R_FRAME_NV12 || frame->format == Y2R_FRAME_NV12_FULL;
}

static size_t get_row_size(const y2r_frame *frame)
{
    return (size_t)frame->width * (is_nv12(frame) || frame->format == Y2R_FRAME_GRAY ? 1 : 3);
}

static size_t get_stride(const y2r_frame *frame)
{
    return frame->stride ? frame->stride : get_row_size(frame);
}

/* A row of NV12's chroma holds whole pairs, so with an odd width and no gaps it is a byte longer. */
static size_t get_uv_stride(const y2r_frame *frame)
{
    return get_stride(frame) + (get_stride(frame) == get_row_size(frame) ? get_row_size(frame) % 2 : 0);
}

static size_t get_input_channels(const y2r_model *model) { return model->color == Y2R_GRAY ? 1 : 3; }

int y2r_frame_is_valid(const y2r_frame *frame)
{
    return frame && frame->data && (unsigned)frame->format <= Y2R_FRAME_NV12_FULL && frame->width > 0 &&
           frame->width <= Y2R_MAX_SIDE && frame->height > 0 && frame->height <= Y2R_MAX_SIDE &&
           get_stride(frame) >= get_row_size(frame);
}

size_t y2r_frame_size(const y2r_frame *frame)
{
    const size_t height = (size_t)frame->height;
    return get_stride(frame) * height + (is_nv12(frame) ? get_uv_stride(frame) * ((height + 1) / 2) : 0);
}

size_t y2r_input_size(const y2r_model *model)
{
    return (size_t)model->width * (size_t)model->height * get_input_channels(model);
}

static int saturate_to_byte(int scaled) { return scaled < 0 ? 0 : scaled >= 255 << 20 ? 255 : scaled >> 20; }

static inline pixel convert_yuv_to_rgb(const yuv_matrix *matrix, int y, const uint8_t *uv)
{
    const int luma = (y > matrix->black ? y - matrix->black : 0) * matrix->luma + (1 << 19);
    const int u = uv[0] - 128, v = uv[1] - 128;
    const pixel rgb = {saturate_to_byte(luma + matrix->red_v * v),
                       saturate_to_byte(luma - matrix->green_u * u - matrix->green_v * v),
                       saturate_to_byte(luma + matrix->blue_u * u)};
    return rgb;
}

static inline pixel read_pixel(const planes *frame, size_t row, size_t column)
{
    const uint8_t *line = frame->data + row * frame->stride;
    if (frame->uv)
        return convert_yuv_to_rgb(frame->format == Y2R_FRAME_NV12 ? &LIMITED_RANGE : &FULL_RANGE,
                                  line[column], frame->uv + row / 2 * frame->uv_stride + column / 2 * 2);
    if (frame->format == Y2R_FRAME_GRAY) {
        const pixel gray = {line[column], line[column], line[column]};
        return gray;
    }
    const uint8_t *bytes = line + 3 * column;
    const pixel rgb = {bytes[0], bytes[1], bytes[2]}, bgr = {bytes[2], bytes[1], bytes[0]};
    return frame->format == Y2R_FRAME_RGB ? rgb : bgr;
}

/* Pixel centers are aligned, and beyond the edge the last pixel repeats. */
static taps compute_taps(int index, int scaled, int source)
{
    const float center = (float)((index + 0.5) * (1 / ((double)scaled / source)) - 0.5),
                floored = floorf(center);
    const int first = (int)floored;
    const taps result = {(size_t)(first < 0 ? 0 : first), (size_t)(first + 1 < source ? first + 1 : first),
                         (int)lrintf((center - floored) * FULL_WEIGHT)};
    return result;
}

/* Bilinear interpolation of one channel. */
static inline int interpolate_channel(int top_left, int top_right, int bottom_left, int bottom_right,
                                      int weight_x, int weight_y)
{
    const int top = (top_left * (FULL_WEIGHT - weight_x) + top_right * weight_x) >> 4;
    const int bottom = (bottom_left * (FULL_WEIGHT - weight_x) + bottom_right * weight_x) >> 4;
    return (((top * (FULL_WEIGHT - weight_y)) >> 16) + ((bottom * weight_y) >> 16) + 2) >> 2;
}

static inline pixel interpolate_pixel(const planes *frame, taps row, taps column)
{
    const pixel a = read_pixel(frame, row.first, column.first);
    if (!row.weight && !column.weight) return a; /* Always so from 1920 to 640, for example. */
    const pixel b = read_pixel(frame, row.first, column.second);
    const pixel c = read_pixel(frame, row.second, column.first),
                d = read_pixel(frame, row.second, column.second);
    const pixel result = {interpolate_channel(a.red, b.red, c.red, d.red, column.weight, row.weight),
                          interpolate_channel(a.green, b.green, c.green, d.green, column.weight, row.weight),
                          interpolate_channel(a.blue, b.blue, c.blue, d.blue, column.weight, row.weight)};
    return result;
}

/* Returns the address of the next pixel. */
static inline uint8_t *write_pixel(uint8_t *destination, y2r_color color, pixel value)
{
    if (color == Y2R_GRAY) { /* BT.601's weights, in units of 2^-15. */
        *destination =
            (uint8_t)((9798 * value.red + 19235 * value.green + 3735 * value.blue + (1 << 14)) >> 15);
        return destination + 1;
    }
    destination[0] = (uint8_t)(color == Y2R_RGB ? value.red : value.blue);
    destination[1] = (uint8_t)value.green;
    destination[2] = (uint8_t)(color == Y2R_RGB ? value.blue : value.red);
    return destination + 3;
}

void y2r_fill_input(const y2r_model *model, const y2r_frame *frame, const y2r_placement *placement,
                    uint8_t *input)
{
    const y2r_color color = model->color;
    planes source = {frame->format, frame->data, NULL, get_stride(frame), get_uv_stride(frame)};
    if (is_nv12(frame))
        source.uv = frame->uv ? frame->uv : frame->data + source.stride * (size_t)frame->height;

    memset(input, model->pad, y2r_input_size(model));
    for (int left = 0; left < placement->width; left += STRIP_WIDTH) {
        const int count = placement->width - left < STRIP_WIDTH ? placement->width - left : STRIP_WIDTH;
        taps columns[STRIP_WIDTH];
        for (int x = 0; x < count; x++) columns[x] = compute_taps(left + x, placement->width, frame->width);
        for (int y = 0; y < placement->height; y++) {
            const taps row = compute_taps(y, placement->height, frame->height);
            const int first = (placement->top + y) * model->width + placement->left + left;
            uint8_t *destination = input + (size_t)first * get_input_channels(model);
            for (int x = 0; x < count; x++)
                destination = write_pixel(destination, color, interpolate_pixel(&source, row, columns[x]));
        }
    }
}
