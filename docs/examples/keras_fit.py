"""An ordinary Keras script that knows nothing of gpuscale. Its "Epoch 2/6" lines are enough.

gpuscale strong -- python docs/examples/keras_fit.py
"""

import keras
import numpy as np
from keras import layers

rng = np.random.default_rng(0)
x = rng.standard_normal((8192, 256), dtype=np.float32)  # Random numbers: this is for timing.
y = x[:, 0] > 0

model = keras.Sequential([layers.Dense(1024, "relu"), layers.Dense(1024, "relu"), layers.Dense(1, "sigmoid")])
model.compile("adam", "binary_crossentropy")
model.fit(x, y, batch_size=512, epochs=6)
