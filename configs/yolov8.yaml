# YOLOv8 or YOLO11 as Ultralytics exports it. Copy this beside your model and images.
name: yolov8
model: yolov8n.onnx  # Or yolo11n.onnx. `yolo export model=yolov8n.pt format=onnx` writes it.
targets: [rv1126b]  # The original RV1126 is another chip: rv1126.
head: yolov8
# input: {width: 640, height: 384}  # For another size than the file's.
# classes: classes.txt  # Only for a file with no names in its metadata, as from Rockchip's fork.
calibration: {images: photos/calibration}
# verify: {images: photos/val, labels: val.json}
