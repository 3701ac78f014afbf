"""The conventional build from ONNX: a plain script around Rockchip's toolkit, one image at a time.

Run as `python -m benchmarks.vendor CONFIG MODEL.onnx DIRECTORY ALGORITHM [--quantize-only]`, with the
conversion.json of `convert` beside the model. It writes its times and metrics to DIRECTORY/result.json.
It uses the product's decode and NMS, so that their cost is equal on both sides.
"""

import atexit
import contextlib
import io
import itertools
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from PIL import Image
from scipy.special import logit

from converter.backends.layer_table import read_layer_table
from converter.config import load_config
from converter.dataset.images import find_images
from converter.dataset.inputs import load_pixels
from converter.environments.fork_server import Interpreter
from converter.environments.toolkits import find_toolkit2
from converter.environments.worker import WorkerProcess
from converter.frontends.describe import describe_detector
from converter.metrics.agreement import compute_drift, match_detections
from converter.runtime.detections import Detections
from converter.runtime.postprocessing import postprocess_outputs
from converter.runtime.preprocessing import normalize_pixels
from converter.runtime.spec import Detector
from converter.schemas.conversion import Conversion


def compute_coco_map(labels: Path, names: list[str], detections: list[Detections]) -> float:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(labels)
        ids, classes = {image["file_name"]: key for key, image in truth.imgs.items()}, sorted(truth.cats)
        rows = [
            {"image_id": ids[name], "category_id": classes[int(c)], "bbox": [x, y, r - x, b - y], "score": s}
            for name, boxes in zip(names, detections, strict=True)
            for x, y, r, b, s, c in boxes.to_rows().tolist()
        ]
        run = COCOeval(truth, truth.loadRes(rows), "bbox")
        run.evaluate()
        run.accumulate()
        run.summarize()
    return 100 * run.stats[0]


def write_zoo_model(model: Path, detector: Detector) -> list[bool]:
    """Write zoo.onnx, with a sigmoid on the scores of every format but yolov3, as in Rockchip's zoo."""
    proto = onnx.load(model)
    has_sigmoid = [
        output.role != "box" and detector.head_format != "yolov3"
        for head in detector.heads
        for output in head.outputs
    ]
    for output in itertools.compress(proto.graph.output, has_sigmoid):
        proto.graph.node.append(onnx.helper.make_node("Sigmoid", [output.name], [f"{output.name}_sigmoid"]))
        output.name += "_sigmoid"
    onnx.save(proto, "zoo.onnx")
    return has_sigmoid


def main(config_path: Path, model: Path, directory: Path, algorithm: str) -> None:
    start = time.perf_counter()
    config = load_config(config_path)
    directory.mkdir(parents=True, exist_ok=True)
    command = find_toolkit2(config.quantize.toolkit_version).ensure_command()
    interpreter = Interpreter(command, ("rknn.api",), (("PYTHONPATH", str(Path(__file__).parent)),))
    toolkit = WorkerProcess(interpreter, "vendor_worker", directory, directory)
    toolkit.timeout_seconds *= 12
    atexit.register(toolkit.close)
    record = model.with_name("conversion.json")
    detector = describe_detector(config, Conversion.model_validate_json(record.read_bytes()).facts)
    os.chdir(toolkit.directory)
    has_sigmoid = write_zoo_model(model, detector)
    images = find_images(config.calibration.images)[: 20 if algorithm in ("mmse", "auto_hybrid") else 100]
    for index, image_file in enumerate(images):
        Image.fromarray(load_pixels(image_file.path, detector.input)[0]).save(
            f"{index}.png", compress_level=0
        )
    Path("images.txt").write_text("".join(f"{index}.png\n" for index in range(len(images))))
    toolkit.call(
        "build",
        mean_values=[list(detector.input.mean)],
        std_values=[list(detector.input.std)],
        algorithm=algorithm,
        quantized_method="layer" if config.quantize.weights == "per_tensor" else "channel",
    )
    built = time.perf_counter()
    if "--quantize-only" in sys.argv:
        return
    cycles = sum(layer.cycles for layer in read_layer_table(toolkit.log_path.read_text(errors="replace")))

    def decode_boxes(heads: list[np.ndarray]) -> Detections:
        shapes = detector.get_output_shapes().values()
        if heads[0].shape[1:] not in shapes:  # tf2onnx leaves them NHWC, in any order.
            heads = sorted((head.transpose(0, 3, 1, 2) for head in heads), key=np.size)
        return postprocess_outputs(heads, detector, transform, config.verify.score_floor)

    def simulate_outputs(pixels: np.ndarray) -> list[np.ndarray]:
        heads = zip(toolkit.call("infer", pixels), has_sigmoid, strict=True)
        return [logit(head.clip(1e-7, 1 - 1e-7)) if sigmoid else head for head, sigmoid in heads]

    toolkit.call("start_simulator")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    images, reference, quantized = find_images(config.verify.images), [], []
    for image_file in images:
        pixels, transform = load_pixels(image_file.path, detector.input)
        reference.append(
            decode_boxes(
                session.run(None, {session.get_inputs()[0].name: normalize_pixels(pixels, detector.input)})
            )
        )
        quantized.append(decode_boxes(simulate_outputs(pixels)))
    maps = [
        compute_coco_map(config.verify.labels, [image_file.name for image_file in images], detections)
        for detections in (reference, quantized)
    ]
    times = {"quantize": built - start, "total": time.perf_counter() - start}

    sides = zip(
        *(match_detections(a, b, detector.score) for a, b in zip(reference, quantized, strict=True)),
        strict=True,
    )
    lost, new = (
        100 * sum(s.missed.sum() for s in side) / sum(s.confident.sum() for s in side) for side in sides
    )
    metrics = {
        "drift": compute_drift(reference, quantized, detector.score),
        "map_lost": maps[0] - maps[1],
        "cycles": cycles,
        "lost": lost,
        "new": new,
    }
    (directory / "result.json").write_text(json.dumps(times | metrics))


if __name__ == "__main__":
    main(*(Path(word).absolute() for word in sys.argv[1:4]), sys.argv[4])
