/* See json.h. */
#include "json.h"

#include <stdio.h>

/* Returns the byte count of the UTF-8 character at `text`, or 0 if it is invalid (RFC 3629, section 4). */
static int get_utf8_length(const unsigned char *text)
{
    const int lead = text[0], length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    if (lead < 0x80) return 1;
    if (lead < 0xC2 || lead > 0xF4) return 0;
    if (text[1] < (lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80)) return 0;
    if (text[1] > (lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF)) return 0;
    for (int i = 2; i < length; i++)
        if ((text[i] & 0xC0) != 0x80) return 0;
    return length;
}

/* A file's name may hold any bytes. Those that are not UTF-8 become the replacement character. */
static void print_string(const char *string)
{
    putchar('"');
    for (const unsigned char *text = (const unsigned char *)string; *text;) {
        const int length = get_utf8_length(text);
        if (!length) fputs("\\ufffd", stdout);
        else if (*text < 0x20 || *text == '"' || *text == '\\') printf("\\u%04x", *text);
        else fwrite(text, 1, (size_t)length, stdout);
        text += length ? length : 1;
    }
    putchar('"');
}

void print_detections(const y2r_model *model, const frame_file *file, const y2r_result *result)
{
    printf("{\"file\": ");
    print_string(file->path);
    printf(", \"frame\": %ld, \"width\": %d, \"height\": %d, \"detections\": [", file->count - 1,
           file->frame.width, file->frame.height);
    for (int i = 0; i < result->count; i++) {
        const y2r_box *box = &result->boxes[i];
        printf("%s{\"class\": ", i ? ", " : "");
        print_string(model->class_names[box->class_id]);
        printf(", \"class_id\": %d, \"score\": %.4f, \"xyxy\": [%.2f, %.2f, %.2f, %.2f]}", box->class_id,
               (double)box->score, (double)box->left, (double)box->top, (double)box->right,
               (double)box->bottom);
    }
    printf("]}\n");
}
