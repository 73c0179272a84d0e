import numpy as np
from checked_session import CheckedSession


def test_resnet50_serves_every_batch_size(random):
    model = CheckedSession.of("resnet50")
    for shape in [(1, 3, 224, 224), (3, 3, 224, 224), (2, 3, 160, 193)]:
        model.run(pixel_values=random.standard_normal(shape, np.float32))
    assert model.recompilations == 0


def test_detr_serves_every_image_size(random):
    model = CheckedSession.of("detr")
    for shape in [(1, 3, 320, 416), (2, 3, 225, 193)]:
        model.run(pixel_values=random.standard_normal(shape, np.float32))
    assert model.recompilations == 0
