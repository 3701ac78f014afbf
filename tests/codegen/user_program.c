/* A user's program on the decoder alone, as the manual of release 0.1.0 gave it. It must go on working. */
#include <stdio.h>
#include <string.h>

#include "rknn_api.h"
#include "yolo2rknn_model.h"

static rknn_tensor_attr attrs[Y2R_HEAD_COUNT];
static y2r_box boxes[Y2R_CAPACITY];

/* Once, after rknn_init. */
int query_heads(rknn_context context)
{
    for (uint32_t i = 0; i < Y2R_HEAD_COUNT; i++) {
        attrs[i].index = i;
        if (rknn_query(context, RKNN_QUERY_OUTPUT_ATTR, &attrs[i], sizeof attrs[i]) < 0) return -1;
    }
    return 0;
}

/* For each frame. */
int detect(rknn_context context, uint8_t *pixels, const y2r_placement *place)
{
    rknn_input input;
    memset(&input, 0, sizeof input);
    input.buf = pixels;
    input.size = Y2R_INPUT_WIDTH * Y2R_INPUT_HEIGHT * 3;
    input.type = RKNN_TENSOR_UINT8;
    input.fmt = RKNN_TENSOR_NHWC;

    rknn_output outputs[Y2R_HEAD_COUNT];
    memset(outputs, 0, sizeof outputs);
    for (uint32_t i = 0; i < Y2R_HEAD_COUNT; i++) {
        outputs[i].index = i;
        outputs[i].want_float = attrs[i].type != RKNN_TENSOR_INT8 && attrs[i].type != RKNN_TENSOR_UINT8;
    }
    if (rknn_inputs_set(context, 1, &input) < 0 || rknn_run(context, NULL) < 0 ||
        rknn_outputs_get(context, Y2R_HEAD_COUNT, outputs, NULL) < 0)
        return -1;

    y2r_tensor heads[Y2R_HEAD_COUNT];
    for (int i = 0; i < Y2R_HEAD_COUNT; i++) {
        heads[i].data = outputs[i].buf;
        heads[i].size = outputs[i].size;
        heads[i].type = outputs[i].want_float ? Y2R_FLOAT32 : (int)attrs[i].type;
        heads[i].scale = attrs[i].scale;
        heads[i].zero_point = (int32_t)attrs[i].zp;
    }
    y2r_model model = Y2R_MODEL;
    model.score = 0.4;
    int count = y2r_detect(&model, heads, Y2R_HEAD_COUNT, place, boxes, Y2R_CAPACITY);
    rknn_outputs_release(context, Y2R_HEAD_COUNT, outputs);

    if (count < 0) fprintf(stderr, "%s\n", y2r_error(count));
    for (int i = 0; i < count; i++)
        printf("%s %.2f: %.0f %.0f %.0f %.0f\n", Y2R_MODEL.class_names[boxes[i].class_id],
               boxes[i].score, boxes[i].left, boxes[i].top, boxes[i].right, boxes[i].bottom);
    return count;
}

int main(void)
{
    static uint8_t pixels[Y2R_INPUT_WIDTH * Y2R_INPUT_HEIGHT * 3];
    const y2r_placement place = y2r_place(&Y2R_MODEL, 640, 320);
    rknn_context context;
#if STANDIN_GENERATION == 1
    if (rknn_init(&context, pixels, 1, 0) < 0) return 1;
#else
    if (rknn_init(&context, pixels, 1, 0, NULL) < 0) return 1;
#endif
    return query_heads(context) < 0 || detect(context, pixels, &place) < 0;
}
