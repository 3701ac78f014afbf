/* Error reporting: a negative code, and a message that gives the cause and the remedy. */
#ifndef Y2R_MESSAGE_H
#define Y2R_MESSAGE_H

#ifdef __cplusplus
extern "C" {
#endif

/* In addition to the decoder's codes in yolo2rknn.h. */
enum {
    Y2R_BAD_FILE = -10,
    Y2R_NO_MEMORY = -11,
    Y2R_RUNTIME_FAILED = -12,
    Y2R_WRONG_MODEL = -13,
    Y2R_BAD_FRAME = -14
};

/* Written only by a call that fails. Every function also accepts NULL. */
typedef struct {
    char text[512];
} y2r_message;

/* Writes the message as printf would, and returns `code`. */
#ifdef __GNUC__
__attribute__((format(printf, 3, 4)))
#endif
int y2r_fail(y2r_message *message, int code, const char *format, ...);

#ifdef __cplusplus
}
#endif

#endif
