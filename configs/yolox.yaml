# Stock YOLOX since 0.1.1, trained on COCO. Copy this beside your model and images.
name: yolox
model: yolox_nano.onnx
targets: [rv1126b]  # The original RV1126 is another chip: rv1126.
head: yolox  # By default: BGR pixels from 0 to 255, letterboxed at the top left.
# input: {width: 416, height: 256}  # For another size than the file's.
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
