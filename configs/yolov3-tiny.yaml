# Stock YOLOv3-tiny, trained on COCO. Copy this beside your model and images.
name: yolov3-tiny
model: yolov3-tiny.h5  # Or yolov3-tiny.weights, or any other form in docs/models.md.
targets: [rv1126b]  # The original RV1126 is another chip: rv1126.
input: {width: 416, height: 416}
anchors: [[10, 14], [23, 27], [37, 58], [81, 82], [135, 169], [344, 319]]
# The stock weights need 1, 2, 3, though Darknet's own cfg says 0, 1, 2. So do models trained with
# keras-yolo3. Those trained with yolov3-tf2, keras-YOLOv3-model-set or that cfg need 0, 1, 2.
masks: [[3, 4, 5], [1, 2, 3]]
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
