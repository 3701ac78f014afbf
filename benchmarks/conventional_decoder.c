/* A conventional decoder, the baseline of benchmarks/board.py: dequantize all, sigmoid
 * all, sort, NMS. Its buffers are static, and it finds the same boxes as yolo2rknn.c.
 *
 * With LAZY_SIGMOID it takes a sigmoid of each objectness, and of the rest only in cells that pass.
 * detect_conventionally is for YOLOv3. dequantize_only is the first step alone, for any head format. */
#include <math.h>
#include <stdlib.h>

#include "yolo2rknn_model.h"

#define CAPACITY (1 << 20) /* For the largest output of YOLOv3 at 416 x 416, or of YOLOv8 at 640 x 640. */

float values[CAPACITY]; /* Not static, or the compiler could drop work whose result nothing reads. */
static y2r_box candidates[CAPACITY];

static float min_float(float a, float b) { return a > b ? b : a; }
static float max_float(float a, float b) { return a < b ? b : a; }
static float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

#ifdef LAZY_SIGMOID
#define ACTIVATED(x) sigmoid(x)
#else
#define ACTIVATED(x) (x)
#endif

static int compare_by_score(const void *first, const void *second)
{
    const y2r_box *a = first, *b = second;
    return a->score > b->score ? -1 : a->score < b->score ? 1 : a->order < b->order ? -1 : 1;
}

static float compute_iou(const y2r_box *a, const y2r_box *b)
{
    const float intersection = max_float(min_float(a->right, b->right) - max_float(a->left, b->left), 0) *
                               max_float(min_float(a->bottom, b->bottom) - max_float(a->top, b->top), 0);
    const float areas =
        (a->right - a->left) * (a->bottom - a->top) + (b->right - b->left) * (b->bottom - b->top);
    return intersection / (areas - intersection);
}

static void dequantize(const y2r_tensor *tensor)
{
    const int8_t *restrict raw = tensor->data;
    const int zero_point = tensor->zero_point;
    const float scale = tensor->scale;
    for (size_t i = 0, size = tensor->size; i < size; i++) values[i] = (float)(raw[i] - zero_point) * scale;
}

int dequantize_only(const y2r_model *model, const y2r_tensor *outputs, int output_count,
                    const y2r_placement *placement, y2r_box *boxes, int capacity)
{
    (void)model, (void)placement, (void)boxes, (void)capacity;
    for (int i = 0; i < output_count; i++) dequantize(&outputs[i]);
    return 0;
}

static size_t decode_head(const y2r_model *model, const y2r_head *head, const y2r_tensor *tensor,
                          size_t count)
{
    const int columns = model->width / head->stride, cells = columns * (model->height / head->stride);
    const int channels = 5 + model->class_count;
    const float score = (float)model->score, stride = (float)head->stride;
    dequantize(tensor);

    for (int anchor = 0; anchor < head->anchor_count; anchor++) {
        float *planes = values + anchor * channels * cells;
#ifndef LAZY_SIGMOID
        for (int i = 0; i < 2 * cells; i++) planes[i] = sigmoid(planes[i]);
        for (int i = 4 * cells; i < channels * cells; i++) planes[i] = sigmoid(planes[i]);
#endif
        for (int cell = 0; cell < cells; cell++) {
            const float *v = planes + cell, objectness = ACTIVATED(v[4 * cells]);
            if (objectness <= score) continue;
            const float x = ((float)(cell % columns) + ACTIVATED(v[0])) * stride;
            const float y = ((float)(cell / columns) + ACTIVATED(v[cells])) * stride;
            const float w = expf(v[2 * cells]) * (float)head->anchors_wh[2 * anchor];
            const float h = expf(v[3 * cells]) * (float)head->anchors_wh[2 * anchor + 1];
            for (int c = 0; c < model->class_count; c++) {
                const float product = objectness * ACTIVATED(v[(5 + c) * cells]);
                if (product <= score) continue;
                candidates[count] = (y2r_box){x - w / 2, y - h / 2, x + w / 2, y + h / 2, product, c, count};
                count++;
            }
        }
    }
    return count;
}

static float map_to_image(float coordinate, int offset, int scaled, int image_side)
{
    return min_float(max_float((coordinate - (float)offset) * (float)image_side / (float)scaled, 0),
                     (float)image_side);
}

int detect_conventionally(const y2r_model *model, const y2r_tensor *outputs, int output_count,
                          const y2r_placement *placement, y2r_box *boxes, int capacity)
{
    size_t count = 0;
    for (int i = 0; i < output_count; i++) count = decode_head(model, &model->heads[i], &outputs[i], count);
    qsort(candidates, count, sizeof *candidates, compare_by_score);

    int selected_count = 0, inside_count = 0;
    for (const y2r_box *box = candidates; box < candidates + count; box++) {
        int i = 0;
        while (i < selected_count &&
               (boxes[i].class_id != box->class_id || compute_iou(&boxes[i], box) <= (float)model->iou))
            i++;
        if (i == selected_count) boxes[selected_count++] = *box;
        if (selected_count == model->max_boxes || selected_count == capacity) break;
    }
    for (int i = 0; i < selected_count; i++) {
        y2r_box box = boxes[i];
        box.left = map_to_image(box.left, placement->left, placement->width, placement->photo_width);
        box.right = map_to_image(box.right, placement->left, placement->width, placement->photo_width);
        box.top = map_to_image(box.top, placement->top, placement->height, placement->photo_height);
        box.bottom = map_to_image(box.bottom, placement->top, placement->height, placement->photo_height);
        if (box.right > box.left && box.bottom > box.top) boxes[inside_count++] = box;
    }
    return inside_count;
}
