/* The program `detect`, and an example of the library's use. options.c has its usage text. */
#include <stdio.h>
#include <string.h>

#include "../library/y2r_detector.h"
#include "../yolo2rknn_model.h"
#include "bench.h"
#include "frame_file.h"
#include "json.h"
#include "options.h"
#include "selftest.h"

enum { EXIT_DONE, EXIT_SELFTEST_FAILED, EXIT_BAD_INPUT, EXIT_RUNTIME_FAILED };

static int process_file(y2r_detector *detector, const options *settings, const char *path,
                        y2r_message *message)
{
    frame_file file;
    y2r_result result;
    int code = frame_file_open(&file, path, settings->raw.width ? &settings->raw : NULL, message);
    while (code >= 0 && (code = frame_file_next(&file, message)) > 0) {
        if (settings->bench) {
            code = run_bench(detector, &file.frame, settings->repeats, message);
            break;
        }
        code = y2r_detect_frame(detector, &file.frame, &result, message);
        if (code >= 0) print_detections(y2r_model_of(detector), &file, &result);
        if (fflush(stdout))
            code = y2r_fail(message, Y2R_BAD_FILE, "Cannot write the results. Is the disk full?");
    }
    frame_file_close(&file);
    return code;
}

/* Returns the self-test's verdict, or else 0, or a negative code. `directory` contains the program. */
static int run_command(y2r_detector *detector, const options *settings, const char *directory,
                       y2r_message *message)
{
    if (settings->selftest) return run_selftest(detector, directory, message);
    if (!settings->file_count) {
        char path[FILENAME_MAX];
        format_selftest_path(path, sizeof path, directory, 0);
        return process_file(detector, settings, path, message);
    }
    int code = 0;
    for (int i = 0; i < settings->file_count && !code; i++)
        code = process_file(detector, settings, settings->files[i], message);
    return code;
}

static int run_detector(const options *settings, const char *program, y2r_message *message)
{
    char directory[FILENAME_MAX / 2] = ".", default_model[FILENAME_MAX];
    const char *slash = strrchr(program, '/');
    if (slash) snprintf(directory, sizeof directory, "%.*s", (int)(slash - program), program);
    snprintf(default_model, sizeof default_model, "%s/../%s.rknn", directory, Y2R_MODEL.name);

    y2r_model model = Y2R_MODEL;
    if (settings->selftest) model.max_boxes = SELFTEST_MAX_BOXES;
    if (settings->score > 0) {
        model.score = settings->score;
        model.class_scores = NULL;
    }
    y2r_detector *detector;
    int code = y2r_open(&detector, &model, settings->model ? settings->model : default_model, message);
    if (code < 0) return code;
    code = run_command(detector, settings, directory, message);
    const int close_code = y2r_close(detector, code < 0 ? NULL : message);
    return code >= 0 && close_code < 0 ? close_code : code;
}

int main(int argc, char **argv)
{
    options settings;
    y2r_message message;
    int code = parse_options(&settings, argc, argv, &message);
    if (!code && settings.help) fputs(USAGE, stdout);
    else if (!code) code = run_detector(&settings, argv[0], &message);

    if (code < 0) fprintf(stderr, "%s\n", message.text);
    switch (code) {
    case SELFTEST_PASSED: return EXIT_DONE;
    case SELFTEST_FAILED: return EXIT_SELFTEST_FAILED;
    case Y2R_RUNTIME_FAILED:
    case Y2R_NO_MEMORY: return EXIT_RUNTIME_FAILED;
    default: return EXIT_BAD_INPUT;
    }
}
