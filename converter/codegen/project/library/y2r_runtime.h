/* Rockchip's runtime, of either generation: one loaded .rknn, validated against its y2r_model.
 *
 * Each function returns 0 or a negative code. Programs use y2r_detector.h, which builds on this.
 */
#ifndef Y2R_RUNTIME_H
#define Y2R_RUNTIME_H

#include "../yolo2rknn.h"
#include "y2r_message.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct y2r_runtime y2r_runtime;

/* On failure, *runtime is NULL and nothing is left to close. */
int y2r_runtime_open(y2r_runtime **runtime, const y2r_model *model, const char *path, y2r_message *message);

int y2r_runtime_set_input(y2r_runtime *runtime, uint8_t *input, size_t size, y2r_message *message);
int y2r_runtime_run(y2r_runtime *runtime, y2r_message *message);

/* The outputs, as y2r_detect takes them. After a success, they are valid until they are released. */
int y2r_runtime_get_outputs(y2r_runtime *runtime, const y2r_tensor **tensors, y2r_message *message);
int y2r_runtime_release_outputs(y2r_runtime *runtime, y2r_message *message);

/* Frees everything, even if it fails. Accepts NULL. */
int y2r_runtime_close(y2r_runtime *runtime, y2r_message *message);

#ifdef __cplusplus
}
#endif

#endif
