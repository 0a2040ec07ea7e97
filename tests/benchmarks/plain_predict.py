"""The yardstick for `predict`: a loop of Pillow and Keras. plain_predict.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from gpuscale_model.plain import flood_model

model = flood_model()
for file in sorted(Path(sys.argv[1]).iterdir()):
    pixels = np.asarray(Image.open(file).convert("RGB").resize((1000, 750)), np.float32) / 255
    print(file, model.predict_on_batch(pixels[None])[0, 0])
