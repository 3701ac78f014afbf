/* Printing detections as JSON. */
#ifndef JSON_H
#define JSON_H

#include "../library/y2r_detector.h"
#include "frame_file.h"

/* Prints one line for the frame that was last read from `file`. */
void print_detections(const y2r_model *model, const frame_file *file, const y2r_result *result);

#endif
