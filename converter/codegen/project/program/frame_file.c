/* See frame_file.h. */
#include "frame_file.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_FRAME_MEGABYTES 256

int frame_file_open(frame_file *file, const char *path, const y2r_frame *raw, y2r_message *message)
{
    memset(file, 0, sizeof *file);
    file->path = path;
    file->is_raw = raw != NULL;
    if (raw) file->frame = *raw;
    file->stream = fopen(path, "rb");
    return file->stream ? 0 : y2r_fail(message, Y2R_BAD_FILE, "Cannot open %s: %s.", path, strerror(errno));
}

/* Returns the next character of a PPM header. A comment counts as the line end that closes it. */
static int read_header_character(FILE *stream)
{
    int character = getc(stream);
    if (character == '#')
        while (character != '\n' && character != '\r' && character != EOF) character = getc(stream);
    return character;
}

static int skip_whitespace(FILE *stream)
{
    int character = read_header_character(stream);
    while (isspace(character)) character = read_header_character(stream);
    return character;
}

/* Reads a number and the one space after it. Returns -1 if it is missing or has over 9 digits. */
static int read_header_number(FILE *stream)
{
    int character = skip_whitespace(stream), number = 0;
    if (!isdigit(character)) return -1;
    for (; isdigit(character) && number < 100000000; character = read_header_character(stream))
        number = 10 * number + character - '0';
    return isspace(character) ? number : -1;
}

static int read_header(frame_file *file, y2r_message *message)
{
    const int magic = getc(file->stream) == 'P' ? getc(file->stream) : EOF;
    if (magic != '5' && magic != '6')
        return y2r_fail(message, Y2R_BAD_FILE,
                        "%s is not a binary PPM or PGM file. Convert it (ffmpeg -i image.jpg image.ppm), or "
                        "for raw frames give --nv12 WIDTHxHEIGHT.",
                        file->path);
    file->frame.format = magic == '5' ? Y2R_FRAME_GRAY : Y2R_FRAME_RGB;
    file->frame.width = read_header_number(file->stream);
    file->frame.height = read_header_number(file->stream);
    file->frame.stride = 0;
    if (read_header_number(file->stream) == 255) return 0;
    return y2r_fail(message, Y2R_BAD_FILE,
                    "%s has a malformed header, or not 8 bits per channel. Save it again.", file->path);
}

static int allocate_buffer(frame_file *file, y2r_message *message)
{
    y2r_frame *frame = &file->frame, one_row = *frame;
    one_row.data = (const uint8_t *)"";
    const int valid = y2r_frame_is_valid(&one_row);
    one_row.height = 1; /* The size of all the rows could overflow. */
    if (!valid || y2r_frame_size(&one_row) > ((size_t)MAX_FRAME_MEGABYTES << 20) / (size_t)frame->height)
        return y2r_fail(message, Y2R_BAD_FRAME,
                        "%s: frames of %d x %d cannot be read. They need sides from 1 to %d, a stride that "
                        "holds a row, and under %d MB.",
                        file->path, frame->width, frame->height, Y2R_MAX_SIDE, MAX_FRAME_MEGABYTES);
    if (file->buffer_size != y2r_frame_size(frame)) {
        free(file->buffer);
        file->buffer_size = y2r_frame_size(frame);
        file->buffer = (uint8_t *)malloc(file->buffer_size);
    }
    frame->data = file->buffer;
    return file->buffer ? 0 : y2r_fail(message, Y2R_NO_MEMORY, "Out of memory while reading %s.", file->path);
}

/* Raw frames have no header, so only the file length can reveal a wrong frame size. */
static int check_raw_length(frame_file *file, y2r_message *message)
{
    if (fseek(file->stream, 0, SEEK_END)) return 0; /* A pipe, whose length is unknown. */
    const long length = ftell(file->stream);
    rewind(file->stream);
    if (length < 0 || (size_t)length % file->buffer_size == 0) return 0;
    return y2r_fail(message, Y2R_BAD_FILE,
                    "%s has %ld bytes, and a frame has %zu. Check --nv12 and --stride.", file->path, length,
                    file->buffer_size);
}

int frame_file_next(frame_file *file, y2r_message *message)
{
    int error = file->is_raw ? allocate_buffer(file, message) : 0;
    if (!error && file->is_raw && !file->count) error = check_raw_length(file, message);
    if (error) return error;

    const int first = file->is_raw ? getc(file->stream) : skip_whitespace(file->stream);
    if (ferror(file->stream))
        return y2r_fail(message, Y2R_BAD_FILE, "Cannot read %s: %s.", file->path, strerror(errno));
    if (first == EOF) return file->count ? 0 : y2r_fail(message, Y2R_BAD_FILE, "%s is empty.", file->path);
    ungetc(first, file->stream);

    if (!file->is_raw && ((error = read_header(file, message)) || (error = allocate_buffer(file, message))))
        return error;
    if (fread(file->buffer, file->buffer_size, 1, file->stream) != 1)
        return y2r_fail(message, Y2R_BAD_FILE, "%s ends in the middle of a frame. Copy it again.",
                        file->path);
    file->count++;
    return 1;
}

void frame_file_close(frame_file *file)
{
    if (file->stream) fclose(file->stream);
    free(file->buffer);
}
