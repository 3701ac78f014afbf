/* See options.h. */
#include "options.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#define MAX_INTEGER 1000000 /* For every integer option. */

const char USAGE[] =
    "Usage: detect [MODEL.rknn] [OPTION]... [FILE]...\n"
    "Finds objects in binary PPM or PGM files, or raw NV12, and prints a line of JSON for each frame.\n"
    "MODEL.rknn is by default this build's, in the directory above the program.\n\n"
    "  --nv12 WxH     the files hold raw NV12 frames of this size\n"
    "  --stride N     with N bytes from one row to the next\n"
    "  --full-range   and luma from 0 to 255, not from 16 to 235\n"
    "  --score S      one threshold for every class, instead of the config's\n"
    "  --bench        time each step, on each file's first frame or else on a self-test frame\n"
    "  --repeats N    how many times --bench runs it (100)\n"
    "  --selftest     compare this board with the PC, on the synthesized frames in selftest/\n"
    "  --help         show this\n\n"
    "Exit status: 0 done, 1 the self-test failed, 2 bad input or self-test skipped, 3 the runtime failed.\n";

enum { NV12 = 1, STRIDE, FULL_RANGE, SCORE, BENCH, REPEATS, SELFTEST, HELP };

static const struct option LONG_OPTIONS[] = {
    {"nv12", required_argument, NULL, NV12},
    {"stride", required_argument, NULL, STRIDE},
    {"full-range", no_argument, NULL, FULL_RANGE},
    {"score", required_argument, NULL, SCORE},
    {"bench", no_argument, NULL, BENCH},
    {"repeats", required_argument, NULL, REPEATS},
    {"selftest", no_argument, NULL, SELFTEST},
    {"help", no_argument, NULL, HELP},
    {NULL, 0, NULL, 0},
};

/* Returns the integer from 1 to MAX_INTEGER that precedes `terminator` in `text`, or else 0. */
static int parse_integer(const char *text, char terminator)
{
    char *rest;
    const long number = strtol(text, &rest, 10);
    return *rest == terminator && number > 0 && number <= MAX_INTEGER ? (int)number : 0;
}

/* Returns whether the option's value is valid. */
static int parse_option(options *settings, int option, const char *value)
{
    char *rest;
    switch (option) {
    case NV12:
        settings->raw.width = parse_integer(value, 'x');
        return settings->raw.width && (settings->raw.height = parse_integer(strchr(value, 'x') + 1, '\0'));
    case STRIDE: return (settings->raw.stride = (size_t)parse_integer(value, '\0')) != 0;
    case FULL_RANGE: settings->raw.format = Y2R_FRAME_NV12_FULL; return 1;
    case SCORE:
        settings->score = strtod(value, &rest);
        return !*rest && settings->score > 0 && settings->score < 1;
    case BENCH: return settings->bench = 1;
    case REPEATS: return settings->repeats = parse_integer(value, '\0');
    case SELFTEST: return settings->selftest = 1;
    case HELP: return settings->help = 1;
    default: return 0;
    }
}

static int is_model_path(const char *path)
{
    const char *suffix = strrchr(path, '.');
    return suffix && !strcmp(suffix, ".rknn");
}

int parse_options(options *settings, int argc, char **argv, y2r_message *message)
{
    memset(settings, 0, sizeof *settings);
    settings->raw.format = Y2R_FRAME_NV12;
    settings->repeats = 100;
    for (int option, index = 0; (option = getopt_long(argc, argv, "", LONG_OPTIONS, &index)) != -1;) {
        if (option == '?')
            return y2r_fail(message, Y2R_BAD_ARGUMENT, "See --help."); /* getopt has printed the cause. */
        if (!parse_option(settings, option, optarg))
            return y2r_fail(message, Y2R_BAD_ARGUMENT, "--%s cannot be %s. See --help.",
                            LONG_OPTIONS[index].name, optarg);
    }
    if (optind < argc && is_model_path(argv[optind])) settings->model = argv[optind++];
    settings->files = argv + optind;
    settings->file_count = argc - optind;

    const char *problem = NULL;
    if (!settings->file_count && !settings->bench && !settings->selftest && !settings->help)
        problem = "Name a file, or give --selftest or --bench.";
    else if (settings->selftest && (settings->file_count || settings->bench || settings->score > 0))
        problem = "--selftest takes only MODEL.rknn.";
    else if (settings->raw.width ? !settings->file_count
                                 : settings->raw.stride || settings->raw.format != Y2R_FRAME_NV12)
        problem = "Raw frames need both --nv12 and a file.";
    return problem ? y2r_fail(message, Y2R_BAD_ARGUMENT, "%s See --help.", problem) : 0;
}
