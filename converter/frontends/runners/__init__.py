"""Code for worker processes: all that imports TensorFlow or OpenVINO, and each reference run."""
