# The demo: a small three-head YOLOv3, trained and verified on synthetic street scenes.
# It shows that the tools work. It finds nothing useful in real images.
name: demo
description: This model and its photos are synthetic.
model: ../demo/assets/street.keras
targets: [rv1126b]
input: {width: 192, height: 128}
anchors: [[10, 24], [28, 15], [15, 36], [42, 23], [23, 56], [61, 33], [34, 82], [82, 46], [118, 56]]
masks: [[6, 7, 8], [3, 4, 5], [0, 1, 2]]
classes: [person, bike, vehicle]
calibration: {images: ../calibration/synthetic}
verify: {images: ../demo/assets/scenes, labels: ../demo/assets/scenes.json}
