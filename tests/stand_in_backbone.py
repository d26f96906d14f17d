"""A backbone of one convolution, for tests that need no pretrained weights."""

import keras

from shortcut_core.encoders.backbone_types import Backbone, BackboneModels


def stand_in_backbone(name, shape, *_, **__):
    def build():
        images = keras.Input(shape)
        start = keras.initializers.HeNormal(seed=0)
        patches = keras.layers.Conv2D(4, 3, 2, activation="tanh", kernel_initializer=start)(images)
        features = keras.layers.Flatten()(patches)
        return BackboneModels(
            keras.Model(images, features, name="backbone"), keras.Model(images, [features, patches])
        )

    return Backbone(name, f"{name}-{'x'.join(map(str, shape))}", shape, build)
