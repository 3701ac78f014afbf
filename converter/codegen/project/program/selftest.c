/* See selftest.h.
 *
 * An NPU may round differently from the simulator. A score may then cross the threshold, or NMS may select
 * an adjacent box. So each side's detections are matched against the other side's candidates.
 */
#include "selftest.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "../selftest/expected.h"
#include "frame_file.h"

typedef struct {
    int box_count, matched;
    float min_iou, max_score_error; /* Among those matched. */
} match_stats;

void format_selftest_path(char *path, size_t size, const char *directory, int index)
{
    snprintf(path, size, "%s/selftest/input%d.ppm", directory, index + 1);
}

/* Returns the candidate with the highest IoU among those of the same class and a similar score, or NULL. */
static const y2r_box *find_match(const y2r_box *box, const y2r_box *candidates, int count)
{
    const y2r_box *match = NULL;
    for (int i = 0; i < count; i++) {
        const y2r_box *other = &candidates[i];
        if (other->class_id != box->class_id || fabsf(other->score - box->score) > SELFTEST_SCORE_TOLERANCE)
            continue;
        if (y2r_iou(box, other) > (match ? y2r_iou(box, match) : SELFTEST_MIN_IOU)) match = other;
    }
    return match;
}

static void compare_boxes(const y2r_model *model, const char *side, const y2r_box *boxes, int box_count,
                          const y2r_box *candidates, int candidate_count, match_stats *stats)
{
    for (int i = 0; i < box_count; i++) {
        const y2r_box *box = &boxes[i], *match = find_match(box, candidates, candidate_count);
        stats->box_count++;
        if (match) {
            stats->matched++;
            stats->min_iou = fminf(stats->min_iou, y2r_iou(box, match));
            stats->max_score_error = fmaxf(stats->max_score_error, fabsf(match->score - box->score));
        } else {
            printf("  Only the %s finds: %s %.2f at %.0f %.0f %.0f %.0f\n", side,
                   model->class_names[box->class_id], (double)box->score, (double)box->left, (double)box->top,
                   (double)box->right, (double)box->bottom);
        }
    }
}

static int test_frame(y2r_detector *detector, const frame_file *file, const selftest_frame *expected,
                      match_stats *reference_stats, match_stats *board_stats, y2r_message *message)
{
    y2r_model *model = y2r_model_of(detector);
    y2r_result result;
    model->class_scores = NULL;

    model->score = SELFTEST_SCORE;
    model->iou = SELFTEST_IOU;
    int count = y2r_detect_frame(detector, &file->frame, &result, message);
    if (count < 0) return count;
    printf("%s: %d boxes here, %d in the " SELFTEST_REFERENCE "\n", file->path, count, expected->box_count);
    compare_boxes(model, "board", result.boxes, count, expected->boxes + expected->box_count,
                  expected->candidate_count, board_stats);

    model->score = SELFTEST_CANDIDATE_SCORE;
    model->iou = 1;
    if ((count = y2r_detect_frame(detector, &file->frame, &result, message)) < 0) return count;
    compare_boxes(model, SELFTEST_REFERENCE, expected->boxes, expected->box_count, result.boxes, count,
                  reference_stats);
    return 0;
}

static int has_enough_matches(const match_stats *stats)
{
    return 100 * stats->matched >= SELFTEST_MIN_PERCENT * stats->box_count;
}

int run_selftest(y2r_detector *detector, const char *directory, y2r_message *message)
{
    match_stats reference_stats = {0, 0, 1, 0}, board_stats = {0, 0, 1, 0};
    for (int i = 0; SELFTEST_FRAMES[i].boxes; i++) {
        char path[FILENAME_MAX];
        frame_file file;
        format_selftest_path(path, sizeof path, directory, i);
        int code = frame_file_open(&file, path, NULL, message);
        if (code >= 0) code = frame_file_next(&file, message);
        if (code >= 0)
            code = test_frame(detector, &file, &SELFTEST_FRAMES[i], &reference_stats, &board_stats, message);
        frame_file_close(&file);
        if (code < 0) return code;
    }
    if (!reference_stats.box_count) {
        printf(
            "Self-test NOT JUDGED: the box check was skipped, because this build has no synthesized frame in "
            "which the model detects an object. Run this program on an image of your own, and compare its "
            "output with that of `yolo2rknn detect`.\n");
        return SELFTEST_NOT_JUDGED;
    }
    if (strcmp(SELFTEST_REFERENCE, "simulator"))
        printf("This build's toolkit has no simulator. The emulator's boxes are used instead, as an "
               "estimate.\n");
    printf("The board finds %d of the " SELFTEST_REFERENCE "'s %d boxes, and %d others.\n",
           reference_stats.matched, reference_stats.box_count, board_stats.box_count - board_stats.matched);
    if (reference_stats.matched)
        printf("Matched boxes overlap by %.2f or more, and their scores are within %.3f.\n",
               (double)fminf(reference_stats.min_iou, board_stats.min_iou),
               (double)fmaxf(reference_stats.max_score_error, board_stats.max_score_error));
    if (has_enough_matches(&reference_stats) && has_enough_matches(&board_stats)) {
        printf("Self-test PASSED\n");
        return SELFTEST_PASSED;
    }
    printf(
        "Self-test FAILED. Check that the .rknn came with this directory, and that the runtime and the NPU's "
        "driver are as new as the toolkit.\n");
    return SELFTEST_FAILED;
}
