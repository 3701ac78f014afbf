/* See yolo2rknn.h. Each step has the precision of the same step in `yolo2rknn verify`, float or double,
 * so that the board finds the boxes that were verified. It is one file, to be added to any program. */
#include "yolo2rknn.h"

#include <math.h>

enum { X, Y, W, H, OBJECTNESS, FIRST_CLASS }; /* The channels of one anchor. */
enum { BIN_COUNT = 16 };                      /* YOLOv8's logits for one edge of a box. */
enum { LEVEL_COUNT = 256 };                   /* Of an 8-bit value. */
enum { LONG_BLOCK = 1024, SHORT_BLOCK = 64 }; /* Block sizes of the threshold scan, in bytes. */

#define MIN_LOGIT (-80.0f)
#define MAX_SIZE_LOGIT 20.0f /* Keeps a box's area finite. */

static float min_float(float a, float b) { return a > b ? b : a; }
static float max_float(float a, float b) { return a < b ? b : a; }
static float sigmoid(float x) { return 1.0f / (1.0f + expf(-max_float(x, MIN_LOGIT))); }
static float logit(double p) { return (float)log(p / (1.0 - p)); }

/* ---- Reading tensors ---- */

/* A threshold, and the lowest quantization level that exceeds it. */
typedef struct {
    float value;
    int level;
} threshold;

/* A level is an 8-bit value minus its type's minimum, which equals the byte XOR this bit. */
static uint8_t get_sign_bit(const y2r_tensor *tensor) { return tensor->type == Y2R_INT8 ? 0x80 : 0; }

static float dequantize(const y2r_tensor *tensor, int level)
{
    return (float)(level - get_sign_bit(tensor) - tensor->zero_point) * tensor->scale;
}

static float read_value(const y2r_tensor *tensor, size_t index)
{
    if (tensor->type == Y2R_FLOAT32) return ((const float *)tensor->data)[index];
    return dequantize(tensor, ((const uint8_t *)tensor->data)[index] ^ get_sign_bit(tensor));
}

/* Uses binary search, since dividing by the scale may round to the wrong side. */
static threshold quantize_threshold(const y2r_tensor *tensor, float value)
{
    threshold result = {value, 0};
    int end = tensor->type == Y2R_FLOAT32 ? 0 : LEVEL_COUNT;
    while (result.level < end) {
        const int middle = (result.level + end) / 2;
        if (dequantize(tensor, middle) > value) end = middle;
        else result.level = middle + 1;
    }
    return result;
}

/* Returns the first of index, index + step... whose value exceeds `limit`, or else an index >= `end`. */
static size_t find_above_strided(const y2r_tensor *tensor, threshold limit, size_t index, size_t end,
                                 size_t step)
{
    if (tensor->type == Y2R_FLOAT32) {
        const float *values = (const float *)tensor->data;
        while (index < end && !(values[index] > limit.value)) index += step;
    } else {
        const uint8_t *bytes = (const uint8_t *)tensor->data, sign_bit = get_sign_bit(tensor);
        while (index < end && (bytes[index] ^ sign_bit) < limit.level) index += step;
    }
    return index;
}

static uint8_t max_byte(uint8_t a, uint8_t b) { return a > b ? a : b; }

/* Returns the maximum level in a block. This and the next function are the hot loops. They have no branch
 * and a fixed length, so compilers vectorize them with NEON or SSE. */
static uint8_t find_short_block_max(const uint8_t *bytes, uint8_t sign_bit)
{
    uint8_t maximum = 0;
    for (size_t i = 0; i < SHORT_BLOCK; i++) maximum = max_byte(maximum, bytes[i] ^ sign_bit);
    return maximum;
}

/* Unrolled over the block's four quarters, to reduce the loop overhead. */
static uint8_t find_long_block_max(const uint8_t *bytes, uint8_t sign_bit)
{
    enum { QUARTER = LONG_BLOCK / 4 };
    uint8_t maximum = 0;
    for (size_t i = 0; i < QUARTER; i++) {
        const uint8_t front = max_byte(bytes[i] ^ sign_bit, bytes[i + QUARTER] ^ sign_bit);
        const uint8_t back = max_byte(bytes[i + 2 * QUARTER] ^ sign_bit, bytes[i + 3 * QUARTER] ^ sign_bit);
        maximum = max_byte(maximum, max_byte(front, back));
    }
    return maximum;
}

/* find_above_strided with a step of 1. Nearly all values are background, so it skips whole blocks. */
static size_t find_above(const y2r_tensor *tensor, threshold limit, size_t index, size_t end)
{
    if (tensor->type == Y2R_FLOAT32) return find_above_strided(tensor, limit, index, end, 1);
    const uint8_t *bytes = (const uint8_t *)tensor->data, sign_bit = get_sign_bit(tensor);
    while (index < end) {
        if (index % LONG_BLOCK == 0)
            while (end - index >= LONG_BLOCK && find_long_block_max(bytes + index, sign_bit) < limit.level)
                index += LONG_BLOCK;
        const size_t block_end = index - index % SHORT_BLOCK + SHORT_BLOCK;
        const size_t stop = block_end < end ? block_end : end;
        if (end - index >= SHORT_BLOCK && find_short_block_max(bytes + index, sign_bit) < limit.level)
            index = stop;
        else if ((index = find_above_strided(tensor, limit, index, stop, 1)) < stop) break;
    }
    return index;
}

static size_t count_values(const y2r_output *output)
{
    return (size_t)output->channels * (size_t)output->rows * (size_t)output->columns;
}

/* Returns the tensor of model->outputs[index], or NULL. Matches by size, then by the recorded order. */
static const y2r_tensor *find_tensor(const y2r_model *model, const y2r_tensor *tensors, int index)
{
    const y2r_output *output = &model->outputs[index];
    const size_t count = count_values(output);
    int skip_count = 0;
    for (int i = 0; i < model->output_count; i++)
        skip_count +=
            count_values(&model->outputs[i]) == count && model->outputs[i].position < output->position;
    for (int i = 0; i < model->output_count; i++) {
        const size_t size = tensors[i].type == Y2R_FLOAT32 ? count * sizeof(float) : count;
        if (tensors[i].size == size && skip_count-- == 0) return &tensors[i];
    }
    return NULL;
}

static int check_outputs(const y2r_model *model, const y2r_tensor *outputs, int count)
{
    if (count != model->output_count) return Y2R_BAD_SHAPE;
    for (int i = 0; i < count; i++) {
        if (!outputs[i].data) return Y2R_BAD_ARGUMENT;
        if (outputs[i].type == Y2R_FLOAT32) continue;
        if (outputs[i].type != Y2R_INT8 && outputs[i].type != Y2R_UINT8) return Y2R_BAD_TYPE;
        const int32_t lowest = outputs[i].type == Y2R_INT8 ? INT8_MIN : 0;
        if (outputs[i].zero_point < lowest || outputs[i].zero_point > lowest + 255) return Y2R_BAD_SCALE;
        if (!(outputs[i].scale > 0.0f && isfinite(outputs[i].scale))) return Y2R_BAD_SCALE;
    }
    for (int i = 0; i < count; i++)
        if (!find_tensor(model, outputs, i)) return Y2R_BAD_SHAPE;
    return 0;
}

/* ---- NMS ---- */

/* The caller's buffer: first the boxes that NMS has selected, then the candidates of this pass. */
typedef struct {
    y2r_box *selected, *candidates;
    size_t count, capacity;
    y2r_box last; /* The previous pass's last candidate. This pass takes only those ranked after it. */
    float iou;
} nms_state;

static int ranks_before(const y2r_box *a, const y2r_box *b)
{
    return a->score > b->score || (a->score >= b->score && a->order < b->order);
}

/* The root of the heap is its lowest-ranked box. */
static void sift_down(y2r_box *heap, size_t count, size_t index)
{
    const y2r_box box = heap[index];
    for (size_t child; (child = 2 * index + 1) < count; index = child) {
        if (child + 1 < count && ranks_before(&heap[child], &heap[child + 1])) child++;
        if (!ranks_before(&box, &heap[child])) break;
        heap[index] = heap[child];
    }
    heap[index] = box;
}

static void make_heap(y2r_box *boxes, size_t count)
{
    for (size_t index = count / 2; index-- > 0;) sift_down(boxes, count, index);
}

/* Heapsort, because qsort may allocate. */
static void sort_by_rank(y2r_box *boxes, size_t count)
{
    make_heap(boxes, count);
    while (count-- > 1) {
        const y2r_box worst = boxes[0];
        boxes[0] = boxes[count];
        boxes[count] = worst;
        sift_down(boxes, count, 0);
    }
}

static float compute_area(const y2r_box *box) { return (box->right - box->left) * (box->bottom - box->top); }

float y2r_iou(const y2r_box *a, const y2r_box *b)
{
    const float width = min_float(a->right, b->right) - max_float(a->left, b->left);
    const float height = min_float(a->bottom, b->bottom) - max_float(a->top, b->top);
    const float intersection = max_float(width, 0.0f) * max_float(height, 0.0f);
    return intersection / max_float(compute_area(a) + compute_area(b) - intersection, 1e-30f);
}

static int is_suppressed(const y2r_box *box, const y2r_box *other, const y2r_box *end, float iou)
{
    for (; other < end; other++)
        if (other->class_id == box->class_id && y2r_iou(box, other) > iou) return 1;
    return 0;
}

/* Returns whether the box's rank admits it to this pass. Reads only its score and order. */
static int is_eligible(const nms_state *nms, const y2r_box *box)
{
    return ranks_before(&nms->last, box) &&
           (nms->count < nms->capacity || ranks_before(box, &nms->candidates[0]));
}

static void add_candidate(nms_state *nms, const y2r_box *box)
{
    if (is_suppressed(box, nms->selected, nms->candidates, nms->iou)) return;
    if (nms->count == nms->capacity) {
        nms->candidates[0] = *box;
        sift_down(nms->candidates, nms->count, 0);
    } else {
        nms->candidates[nms->count++] = *box;
        if (nms->count == nms->capacity) make_heap(nms->candidates, nms->count);
    }
}

/* ---- Head formats ---- */

/* Consecutive channels of a tensor. */
typedef struct {
    const y2r_tensor *tensor; /* NULL if the head format lacks them. */
    size_t start;
} channel_slice;

/* The logits of one anchor of one head, by role. */
typedef struct {
    const y2r_model *model;
    const y2r_head *head;
    size_t anchor, column_count, cell_count;
    size_t first_prediction; /* The total cell count of the preceding anchors and heads. */
    channel_slice box, objectness, classes;
    double exp_table[LEVEL_COUNT]; /* For the softmax of 8-bit box logits: exp of each byte, up to a constant
                                      factor. */
} anchor_logits;

static channel_slice slice_channels(const anchor_logits *view, const y2r_tensor *tensors, int output,
                                    size_t channel)
{
    const channel_slice slice = {find_tensor(view->model, tensors, view->head->first_output + output),
                                 channel * view->cell_count};
    return slice;
}

static float read_logit(const anchor_logits *view, channel_slice slice, size_t channel, size_t cell)
{
    return read_value(slice.tensor, slice.start + channel * view->cell_count + cell);
}

/* Returns whether the tensor is 8-bit and exp of all its 256 levels fits in a double. */
static int can_use_exp_table(const y2r_tensor *tensor)
{
    return tensor->type != Y2R_FLOAT32 && tensor->scale < 2;
}

static void fill_exp_table(anchor_logits *view)
{
    const double ratio = exp((double)view->box.tensor->scale);
    const uint8_t sign_bit = get_sign_bit(view->box.tensor);
    double weight = 1;
    for (int level = 0; level < LEVEL_COUNT; level++, weight *= ratio)
        view->exp_table[level ^ sign_bit] = weight;
}

/* Sets the view's slices according to the head format. */
static void locate_logits(anchor_logits *view, const y2r_tensor *tensors)
{
    const size_t block = view->anchor * (size_t)(FIRST_CLASS + view->model->class_channels);
    switch (view->model->family) {
    case Y2R_YOLOV3:
    case Y2R_YOLOV5:
        view->box = slice_channels(view, tensors, 0, block);
        view->objectness = slice_channels(view, tensors, 0, block + OBJECTNESS);
        view->classes = slice_channels(view, tensors, 0, block + FIRST_CLASS);
        break;
    case Y2R_YOLOX:
        view->box = slice_channels(view, tensors, 0, 0);
        view->objectness = slice_channels(view, tensors, 1, 0);
        view->classes = slice_channels(view, tensors, 2, 0);
        break;
    case Y2R_YOLOV8:
        view->box = slice_channels(view, tensors, 0, 0);
        view->classes = slice_channels(view, tensors, 1, 0);
        if (can_use_exp_table(view->box.tensor)) fill_exp_table(view);
        break;
    }
}

/* Returns the distance from the cell's center to `edge`, in cells: the mean bin under the softmax (DFL). */
static double decode_edge_distance(const anchor_logits *view, size_t edge, size_t cell)
{
    const y2r_tensor *tensor = view->box.tensor;
    const size_t cell_count = view->cell_count,
                 first = view->box.start + edge * BIN_COUNT * cell_count + cell;
    double total = 0, moment = 0; /* Bin n is in n of the running totals, so their sum is the first moment. */
    if (can_use_exp_table(tensor)) {
        const uint8_t *bytes = (const uint8_t *)tensor->data + first;
        for (size_t bin = BIN_COUNT; bin-- > 0;) {
            moment += total;
            total += view->exp_table[bytes[bin * cell_count]];
        }
    } else {
        float max_logit = read_value(tensor, first);
        for (size_t bin = 1; bin < BIN_COUNT; bin++)
            max_logit = max_float(max_logit, read_value(tensor, first + bin * cell_count));
        for (size_t bin = BIN_COUNT; bin-- > 0;) {
            moment += total;
            total += (double)expf(read_value(tensor, first + bin * cell_count) - max_logit);
        }
    }
    return moment / total;
}

/* Decodes a box along one axis, X or Y, in input pixels. `grid_index` is the cell's column or row. */
static void decode_axis(const anchor_logits *view, size_t cell, size_t axis, size_t grid_index, float *low,
                        float *high)
{
    const y2r_head *head = view->head;
    const y2r_family family = view->model->family;
    if (family == Y2R_YOLOV8) {
        *low = (float)(((double)grid_index + 0.5 - decode_edge_distance(view, axis, cell)) * head->stride);
        *high =
            (float)(((double)grid_index + 0.5 + decode_edge_distance(view, axis + 2, cell)) * head->stride);
        return;
    }
    float offset = read_logit(view, view->box, X + axis, cell);
    float size = read_logit(view, view->box, W + axis, cell);
    double unit = head->stride;
    if (head->anchors_wh) {
        offset = (sigmoid(offset) - 0.5f) * (float)head->scale_xy + 0.5f;
        unit = head->anchors_wh[2 * view->anchor + axis];
    }
    if (family == Y2R_YOLOV5) {
        const float root = 2.0f * sigmoid(size);
        size = root * root;
    } else {
        size = expf(min_float(size, MAX_SIZE_LOGIT));
    }
    const double center = ((double)grid_index + (double)offset) * head->stride,
                 half_size = (double)size * unit / 2;
    *low = (float)(center - half_size);
    *high = (float)(center + half_size);
}

/* ---- Finding candidates ---- */

static double get_class_threshold(const y2r_model *model, int class_id)
{
    const double class_score = model->class_scores ? model->class_scores[class_id] : 0;
    return class_score == 0 ? model->score : class_score;
}

static double get_min_threshold(const y2r_model *model)
{
    double lowest = 1;
    for (int i = 0; i < model->class_count; i++)
        if (get_class_threshold(model, i) < lowest) lowest = get_class_threshold(model, i);
    return lowest;
}

/* Returns whether `channel` is the first maximum among the channels of its merged class in `cell`. */
static int is_best_member(const anchor_logits *view, size_t channel, size_t cell, float value)
{
    const int *classes = view->model->channel_classes;
    const size_t count = (size_t)view->model->class_channels;
    for (size_t other = channel; other-- > 0 && classes[other] == classes[channel];)
        if (read_logit(view, view->classes, other, cell) >= value) return 0;
    for (size_t other = channel + 1; other < count && classes[other] == classes[channel]; other++)
        if (read_logit(view, view->classes, other, cell) > value) return 0;
    return 1;
}

static void consider_box(const anchor_logits *view, size_t cell, int class_id, float score, nms_state *nms)
{
    if (!(score > (float)get_class_threshold(view->model, class_id))) return;
    const size_t order =
        (view->first_prediction + cell) * (size_t)view->model->class_count + (size_t)class_id;
    y2r_box box = {0, 0, 0, 0, score, class_id, order};
    if (!is_eligible(nms, &box)) return;
    decode_axis(view, cell, X, cell % view->column_count, &box.left, &box.right);
    decode_axis(view, cell, Y, cell / view->column_count, &box.top, &box.bottom);
    add_candidate(nms, &box);
}

/* `index` is that of one class logit in its tensor. */
static void consider_class(const anchor_logits *view, size_t index, float objectness, nms_state *nms)
{
    const size_t channel = (index - view->classes.start) / view->cell_count, cell = index % view->cell_count;
    const float value = read_value(view->classes.tensor, index);
    if (is_best_member(view, channel, cell, value))
        consider_box(view, cell, view->model->channel_classes[channel], objectness * sigmoid(value), nms);
}

/* Considers every box and class of one anchor whose score may exceed `min_score`. */
static void find_candidates(const anchor_logits *view, double min_score, nms_state *nms)
{
    const channel_slice objectness_slice = view->objectness, classes = view->classes;
    const size_t cell_count = view->cell_count,
                 end = classes.start + (size_t)view->model->class_channels * cell_count;
    /* Neither factor of a score exceeds 1, so each must pass alone. The margin allows for rounding. */
    const threshold class_limit =
        quantize_threshold(classes.tensor, logit(min_score * (objectness_slice.tensor ? 0.9999 : 1)));
    if (!objectness_slice.tensor) {
        for (size_t i = classes.start; (i = find_above(classes.tensor, class_limit, i, end)) < end; i++)
            consider_class(view, i, 1.0f, nms);
        return;
    }
    const threshold limit = quantize_threshold(objectness_slice.tensor, logit(min_score));
    const size_t plane_end = objectness_slice.start + cell_count;
    size_t index = objectness_slice.start;
    for (; (index = find_above(objectness_slice.tensor, limit, index, plane_end)) < plane_end; index++) {
        const size_t cell = index - objectness_slice.start;
        const float objectness = sigmoid(read_value(objectness_slice.tensor, index));
        if (view->model->objectness_only) {
            consider_box(view, cell, 0, objectness, nms);
            continue;
        }
        size_t i = classes.start + cell;
        for (; (i = find_above_strided(classes.tensor, class_limit, i, end, cell_count)) < end;
             i += cell_count)
            consider_class(view, i, objectness, nms);
    }
}

static void scan_heads(const y2r_model *model, const y2r_tensor *tensors, nms_state *nms)
{
    const double min_score = get_min_threshold(model);
    anchor_logits view = {model, NULL, 0, 0, 0, 0, {NULL, 0}, {NULL, 0}, {NULL, 0}, {0}};
    for (view.head = model->heads; view.head < model->heads + model->head_count; view.head++) {
        view.column_count = (size_t)(model->width / view.head->stride);
        view.cell_count = view.column_count * (size_t)(model->height / view.head->stride);
        for (view.anchor = 0; view.anchor < (size_t)view.head->anchor_count; view.anchor++) {
            locate_logits(&view, tensors);
            find_candidates(&view, min_score, nms);
            view.first_prediction += view.cell_count;
        }
    }
}

/* Greedy NMS within each class, over as many candidates at a time as the buffer holds. */
static size_t select_boxes(const y2r_model *model, const y2r_tensor *outputs, y2r_box *boxes, size_t capacity)
{
    const size_t limit = (size_t)model->max_boxes < capacity ? (size_t)model->max_boxes : capacity;
    nms_state nms = {boxes, boxes, 0, 0, {0, 0, 0, 0, 2.0f, 0, 0}, (float)model->iou};
    size_t selected_count = 0;
    while (selected_count < limit && nms.count == nms.capacity) {
        nms.candidates = boxes + selected_count;
        nms.capacity = capacity - selected_count;
        nms.count = 0;
        scan_heads(model, outputs, &nms);
        sort_by_rank(nms.candidates, nms.count);
        for (size_t i = 0; i < nms.count && selected_count < limit; i++) {
            nms.last = nms.candidates[i];
            if (!is_suppressed(&nms.last, nms.candidates, boxes + selected_count, nms.iou))
                boxes[selected_count++] = nms.last;
        }
    }
    return selected_count;
}

/* ---- Letterbox transform ---- */

/* Returns side * numerator / denominator, rounded half up, and at least 1. */
static int scale_side(int64_t side, int64_t numerator, int64_t denominator)
{
    const int64_t scaled = (2 * side * numerator + denominator) / (2 * denominator);
    return scaled < 1 ? 1 : (int)scaled;
}

y2r_placement y2r_place(const y2r_model *model, int photo_width, int photo_height)
{
    y2r_placement placement = {photo_width, photo_height, 0, 0, 0, 0};
    if (!model || photo_width < 1 || photo_height < 1) return placement;
    placement.width = model->width;
    placement.height = model->height;
    if (model->resize == Y2R_STRETCH) return placement;
    if ((int64_t)photo_width * model->height >= (int64_t)photo_height * model->width)
        placement.height = scale_side(photo_height, model->width, photo_width);
    else placement.width = scale_side(photo_width, model->height, photo_height);
    if (model->resize == Y2R_LETTERBOX) {
        placement.left = (model->width - placement.width) / 2;
        placement.top = (model->height - placement.height) / 2;
    }
    return placement;
}

static float map_to_image(float coordinate, int offset, int scaled, int image_side)
{
    return min_float(max_float((float)(((double)coordinate - offset) * ((double)image_side / scaled)), 0.0f),
                     (float)image_side);
}

int y2r_check_thresholds(const y2r_model *model)
{
    if (!model || !(model->iou > 0 && model->iou <= 1 && model->max_boxes > 0)) return Y2R_BAD_ARGUMENT;
    for (int i = 0; i < model->class_count; i++) {
        const double score = get_class_threshold(model, i);
        if (!(score > 0 && score < 1)) return Y2R_BAD_ARGUMENT;
        if ((float)score < (float)model->score_floor) return Y2R_BELOW_FLOOR;
    }
    return 0;
}

int y2r_detect(const y2r_model *model, const y2r_tensor *outputs, int output_count,
               const y2r_placement *placement, y2r_box *boxes, int capacity)
{
    if (!model || !outputs || !placement || !boxes || capacity < 1) return Y2R_BAD_ARGUMENT;
    if (placement->width < 1 || placement->height < 1 || placement->photo_width < 1 ||
        placement->photo_height < 1)
        return Y2R_BAD_ARGUMENT;
    int error = y2r_check_thresholds(model);
    if (!error) error = check_outputs(model, outputs, output_count);
    if (error) return error;

    const size_t selected_count = select_boxes(model, outputs, boxes, (size_t)capacity);
    int count = 0;
    for (size_t i = 0; i < selected_count; i++) {
        y2r_box box = boxes[i];
        box.left = map_to_image(box.left, placement->left, placement->width, placement->photo_width);
        box.right = map_to_image(box.right, placement->left, placement->width, placement->photo_width);
        box.top = map_to_image(box.top, placement->top, placement->height, placement->photo_height);
        box.bottom = map_to_image(box.bottom, placement->top, placement->height, placement->photo_height);
        if (box.right > box.left && box.bottom > box.top)
            boxes[count++] = box; /* Else it is in the padding. */
    }
    return count;
}

const char *y2r_error(int code)
{
    switch (code) {
    case Y2R_BAD_ARGUMENT:
        return "A pointer is null, the image or buffer is empty, or score, iou or max_boxes is out of range. "
               "Check the arguments.";
    case Y2R_BAD_TYPE:
        return "An output is not int8, uint8 or float32. Set want_float, and pass Y2R_FLOAT32.";
    case Y2R_BAD_SCALE:
        return "An output's scale or zero point does not fit its type. Pass those that the runtime reports.";
    case Y2R_BAD_SHAPE:
        return "The number of outputs or their sizes in bytes do not match the model. "
               "Check their types, and use the yolo2rknn_model.h that came with the .rknn.";
    case Y2R_BELOW_FLOOR:
        return "A threshold is below the score floor of this build, which does not resolve lower scores. "
               "Raise it, or lower verify.score_floor in the config and build again.";
    default: return code < 0 ? "Unknown error." : "No error.";
    }
}
