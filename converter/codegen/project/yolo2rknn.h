/* The decoder: a YOLO model's raw NCHW outputs in, boxes in the image's pixels out.
 *
 * C99, usable from C++. It allocates nothing, keeps no state and needs only libm. This file and
 * yolo2rknn.c are the same for every model; yolo2rknn_model.h describes yours.
 */
#ifndef YOLO2RKNN_H
#define YOLO2RKNN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Capacity beyond max_boxes for the buffer of y2r_detect, so that a second pass is rarely needed. */
#define Y2R_SPARE_BOXES 512

/* The numbers are those of the tensor types in both of Rockchip's runtimes. */
enum { Y2R_FLOAT32 = 0, Y2R_INT8 = 2, Y2R_UINT8 = 3 };

/* The error codes of y2r_detect. y2r_error returns the cause and the remedy. */
enum {
    Y2R_BAD_ARGUMENT = -1,
    Y2R_BAD_TYPE = -2,
    Y2R_BAD_SCALE = -3,
    Y2R_BAD_SHAPE = -4,
    Y2R_BELOW_FLOOR = -5
};

typedef enum { Y2R_YOLOV3, Y2R_YOLOV5, Y2R_YOLOX, Y2R_YOLOV8 } y2r_family;
typedef enum { Y2R_RGB, Y2R_BGR, Y2R_GRAY } y2r_color;
typedef enum { Y2R_LETTERBOX, Y2R_LETTERBOX_TOP_LEFT, Y2R_STRETCH } y2r_resize;

/* The predictions at one stride. */
typedef struct {
    int stride;
    double scale_xy;
    int anchor_count;         /* 1 in an anchor-free head format. */
    const double *anchors_wh; /* In input pixels: width, height, width, height... Or NULL. */
    int first_output;         /* The index of its first output in y2r_model.outputs. */
} y2r_head;

/* One output that the .rknn must have. */
typedef struct {
    const char *name;
    int channels, rows, columns;
    int position; /* Its index in the runtime, as recorded when the .rknn was built. */
} y2r_output;

/* To change a threshold at run time, change it in a copy. */
typedef struct {
    const char *name;
    const char *chip;
    int width, height; /* Of the input, which is uint8 NHWC. */
    y2r_color color;   /* The required channel order. The .rknn does not swap channels. */
    y2r_resize resize;
    int pad; /* The value of every byte of the input outside the image. */
    int head_count;
    const y2r_head *heads;
    int class_count;
    const char *const *class_names; /* UTF-8 */
    double score;                   /* A box is reported if its score exceeds this. */
    double iou;                     /* The IoU threshold of NMS within each class. */
    int max_boxes;
    int objectness_only;
    const double *class_scores; /* For each class, a threshold that overrides `score`, or 0. Or NULL. */
    double score_floor;         /* The minimum threshold: the build does not resolve lower scores. */
    const char *key;            /* The build key. */
    y2r_family family;
    int class_channels;         /* More than class_count where classes are merged. */
    const int *channel_classes; /* The class of each channel. A class's channels are adjacent. */
    int output_count;
    const y2r_output *outputs; /* Grouped by head. */
} y2r_model;

/* The letterbox transform of an image: bilinear resize to width x height, at the offset left, top. */
typedef struct {
    int photo_width, photo_height;
    int left, top, width, height;
} y2r_placement;

/* One output of the runtime. A quantized value q stands for (q - zero_point) * scale. */
typedef struct {
    const void *data;
    size_t size;        /* In bytes. */
    int type;           /* Y2R_INT8, Y2R_UINT8 or Y2R_FLOAT32 */
    float scale;        /* Not read for floats. */
    int32_t zero_point; /* Not read for floats. */
} y2r_tensor;

typedef struct {
    float left, top, right, bottom;
    float score;
    int class_id;
    size_t order; /* Its index among all predictions, which breaks score ties. */
} y2r_box;

/* Returns the placement that the model was calibrated and verified with. Empty for an image with no pixels.
 */
y2r_placement y2r_place(const y2r_model *model, int photo_width, int photo_height);

/* Writes the detections to the start of `boxes`, by descending score and clipped to the image. Returns their
 * number, or a negative error.
 *
 * `outputs` holds the runtime's outputs in the runtime's order. Only those of equal size depend on that
 * order; the others may come in any.
 *
 * `boxes` is also the working space. When it fills, it keeps the best candidates and the heads are read
 * again for the next best, so a small `capacity` costs time but changes no result. Below
 * model->max_boxes, it replaces that limit.
 *
 * `expf` differs between C libraries in its last bit, so boxes whose scores agree to seven digits may swap.
 */
int y2r_detect(const y2r_model *model, const y2r_tensor *outputs, int output_count,
               const y2r_placement *placement, y2r_box *boxes, int capacity);

/* Returns 0 if the model's thresholds are valid, or else the error code that y2r_detect would return. */
int y2r_check_thresholds(const y2r_model *model);

/* Intersection over union. */
float y2r_iou(const y2r_box *a, const y2r_box *b);

const char *y2r_error(int code);

#ifdef __cplusplus
}
#endif

#endif
