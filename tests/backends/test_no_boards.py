import os


def test_the_ban_on_looking_for_boards_is_set_for_every_test():
    assert os.environ["YOLO2RKNN_NO_BOARDS"]
