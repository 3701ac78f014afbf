# Stock YOLOv5 (n to x), trained on COCO. Copy this beside your model and images.
name: yolov5
model: yolov5n.onnx
targets: [rv1126b]  # The original RV1126 is another chip: rv1126.
head: yolov5
# input: {width: 640, height: 384}  # For another size than the file's.
# An export with its decode gives its own anchors and masks. Rockchip's fork and bare heads need these two
# lines. Training on your own data may have changed the anchors: the fork writes them to RK_anchors.txt.
# anchors: [[10, 13], [16, 30], [33, 23], [30, 61], [62, 45], [59, 119], [116, 90], [156, 198], [373, 326]]
# masks: [[6, 7, 8], [3, 4, 5], [0, 1, 2]]
calibration: {images: photos/calibration}
# verify: {images: photos/val, labels: val.json}
classes: [
  person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant,
  stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra,
  giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite,
  baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle, wine glass, cup, fork,
  knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut,
  cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop, mouse, remote, keyboard,
  cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear,
  hair drier, toothbrush]
