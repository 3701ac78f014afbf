/* The declarations of a stand-in for Rockchip's runtime: only what the board's library uses, with the
 * differences between the two generations. This is not Rockchip's header, and its structures are not laid
 * out as theirs, so never link it to the real runtime. */
#ifndef STANDIN_RKNN_API_H
#define STANDIN_RKNN_API_H

#include <stdint.h>

#include "standin_settings.h" /* STANDIN_GENERATION and STANDIN_RECORDING */

#ifdef __cplusplus
extern "C" {
#endif

typedef uintptr_t rknn_context;

typedef enum {
    RKNN_QUERY_IN_OUT_NUM,
    RKNN_QUERY_INPUT_ATTR,
#if STANDIN_GENERATION == 2
    RKNN_QUERY_CUSTOM_STRING,
#endif
    RKNN_QUERY_OUTPUT_ATTR
} rknn_query_cmd;

typedef enum { RKNN_TENSOR_FLOAT16 = 1, RKNN_TENSOR_INT8, RKNN_TENSOR_UINT8 } rknn_tensor_type;
typedef enum { RKNN_TENSOR_QNT_DFP = 1, RKNN_TENSOR_QNT_AFFINE_ASYMMETRIC } rknn_tensor_qnt_type;
typedef enum { RKNN_TENSOR_NCHW, RKNN_TENSOR_NHWC } rknn_tensor_format;

typedef struct { uint32_t n_input, n_output; } rknn_input_output_num;
typedef struct { char string[1024]; } rknn_custom_string;

typedef struct {
    char name[256];
    uint32_t index, n_dims, dims[16];
    rknn_tensor_format fmt;
    rknn_tensor_type type;
    rknn_tensor_qnt_type qnt_type;
    float scale;
#if STANDIN_GENERATION == 1
    uint32_t zp;
#else
    int32_t zp;
#endif
} rknn_tensor_attr;

typedef struct {
    void *buf;
    uint32_t index, size;
    rknn_tensor_type type;
    rknn_tensor_format fmt;
    uint8_t pass_through;
} rknn_input;

typedef struct {
    void *buf;
    uint32_t index, size;
    uint8_t want_float, is_prealloc;
} rknn_output;

#if STANDIN_GENERATION == 1
int rknn_init(rknn_context *, void *file, uint32_t size, uint32_t flags);
#else
int rknn_init(rknn_context *, void *file, uint32_t size, uint32_t flags, void *extension);
#endif
int rknn_query(rknn_context, rknn_query_cmd, void *answer, uint32_t size);
int rknn_inputs_set(rknn_context, uint32_t count, rknn_input *);
int rknn_run(rknn_context, void *extension);
int rknn_outputs_get(rknn_context, uint32_t count, rknn_output *, void *extension);
int rknn_outputs_release(rknn_context, uint32_t count, rknn_output *);
int rknn_destroy(rknn_context);

#ifdef __cplusplus
}
#endif

#endif
