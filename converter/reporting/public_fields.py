"""The allow-list of report and manifest fields that may leave the machine, by the name of their schema class.

A field that is not listed is private: the published copy has its default value. Never list a field that can
hold pixels, an annotation, an image's name or a path.
"""

PUBLIC_FIELDS = {
    # report.json
    "Report": """
        format passed name target engine method head input model_files artifact_sha256 drift lost new map
        map_lost map_lost_interval npu mixed_precision board emulator baseline photos labelled_photos
        calibration_overlap score class_scores score_floor boxes objects checks not_judged findings classes
        sizes head_errors layer_errors curves image_groups
    """,
    "Pair": "float int8",
    "Scores": "map50 map50_95 voc",
    "Check": "name value limit bound unit passed code",
    "SkippedItems": "name items",
    "OperatingPoint": "score precision recall",
    "Group": "name boxes objects confident lost_boxes new_boxes drift labels ap at_threshold at_best_f1",
    "Curve": "class_name iou precision",
    "EmulatorFigures": "photos drift lost new map",
    "Finding": "name verdict overruled code",
    "HeadError": "stride cosine mean_error max_error",
    "LayerError": "name op snr_db share",
    "AccuracyChange": "worse same_photos paired overall classes rates",
    "RateChange": "measure class_name image_group old new worse",
    "Accuracy": "name labels map50 map50_95",
    "Difference": "old new interval",
    "BoardMeasurements": "milliseconds layers memory_bytes simulator_distance simulator_drift output_order",
    "LayerTime": "name op milliseconds",
    "SimulatorDistance": "inputs equal_percent mean_error max_error",
    # manifest.json
    "Manifest": """
        format name target verdict verdicts artifacts can_simulate key source tools head input outputs
        output_order classes members postprocess quantization npu
    """,
    "Verdict": "passed engine estimate photos",
    "Photos": "count sha256",
    "Artifact": "file sha256 bytes precompiled",
    "Source": "format files rebuilt parity onnx_sha256",
    "Parity": "reference max_error limit",
    "OutputTensor": "name role dtype layout channels rows columns stride anchors scale_xy scale zero_point",
    "Postprocess": "score class_scores iou max_boxes objectness_only score_floor",
    "Quantization": "requested method dtype weights mixed_precision calibration head_ranges_confirmed recipe",
    # Both
    "File": "file sha256",
    "InputTensor": "dtype layout width height color mean std resize pad",
    "MixedPrecision": "layers slowdown",
    "Npu": "cycles float_layers cpu_layers milliseconds layers",
    "NpuLayer": "name op dtype device cycles bytes_moved milliseconds",
    "Milliseconds": "estimate low high basis",
}

TEXT_FIELDS = {
    "Report": "warnings",
    "Check": "title advice",
    "Finding": "evidence fix values",
    "AccuracyChange": "reason worse_in notes",
    "BoardMeasurements": "versions notes",
    "Source": "notes",
    "Quantization": "notes",
}
"""Generated sentences. Each is public unless it contains an absolute path, or an image or video name."""
