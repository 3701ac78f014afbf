# Intel's person-vehicle-bike-detection-crossroad-yolov3-1020, from the Open Model Zoo (Apache-2.0).
# Needs the openvino extra. Take the FP32 or FP16 .xml and .bin; FP16-INT8 is already quantized.
#
# Intel publishes mAP 48.89 (person 58.94, vehicle 62.05, bike 25.66; VOC-style, IoU 0.5) on a validation
# set that is not public, with NMS across classes. Intel's weights have not been run with this project:
# the preset follows Intel's documents, and was tested on the same network with seeded weights.
name: crossroad
model: person-vehicle-bike-detection-crossroad-yolov3-1020.xml
targets: [rv1126b]  # The original RV1126 is another chip: rv1126.
input:
  width: 416
  height: 416
  color: bgr
  std: 1  # Pixels from 0 to 255.
  resize: letterbox_top_left  # As Intel measured: at the top left, on black.
  pad: 0
anchors: [[10, 13], [16, 30], [33, 23], [30, 61], [62, 45], [59, 119], [116, 90], [156, 198], [373, 326]]
masks: [[6, 7, 8], [3, 4, 5], [0, 1, 2]]
postprocess: {iou: 0.5}  # For each class on its own, as in Intel's demo.
calibration: {images: photos/calibration}
# verify: {images: photos/val, labels: val.json}
# The heads have room for 80 classes, of which three were trained. Keeping those cuts 255 channels to 24.
keep_classes: [person, bike, vehicle]
classes: [
  person, bike, vehicle, unused3, unused4, unused5, unused6, unused7, unused8, unused9, unused10,
  unused11, unused12, unused13, unused14, unused15, unused16, unused17, unused18, unused19,
  unused20, unused21, unused22, unused23, unused24, unused25, unused26, unused27, unused28,
  unused29, unused30, unused31, unused32, unused33, unused34, unused35, unused36, unused37,
  unused38, unused39, unused40, unused41, unused42, unused43, unused44, unused45, unused46,
  unused47, unused48, unused49, unused50, unused51, unused52, unused53, unused54, unused55,
  unused56, unused57, unused58, unused59, unused60, unused61, unused62, unused63, unused64,
  unused65, unused66, unused67, unused68, unused69, unused70, unused71, unused72, unused73,
  unused74, unused75, unused76, unused77, unused78, unused79]
