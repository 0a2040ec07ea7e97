"""Road extraction, as the training loop sees it."""

from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import ops

from gpuscale_model.backends import Batch, Tensor
from gpuscale_model.cache import ImageCache
from gpuscale_model.data import Indices, Split
from gpuscale_model.images import Pixels
from gpuscale_model.loop import Array, cosine_rate
from gpuscale_model.roads import losses
from gpuscale_model.roads.data import BLANK, CELL, ROAD
from gpuscale_model.scores import confusion, detection
from gpuscale_model.settings import Augment, InputError, Recipe, Settings
from gpuscale_model.views import draw_turns

STEP_EPOCHS = 18
_ROADLESS_WEIGHT = 0.15  # The chance that a crop is centred on a cell without road, beside one with.
_MOST_VALIDATION_CROPS, _SHOWN_CROPS = 240, 4


class RoadTask:
    def __init__(self, settings: Settings, images: ImageCache, survey: ImageCache, split: Split) -> None:
        self.settings, self.images, self._held_out = settings, images, split.held_out
        self._paper = settings.recipe is Recipe.PAPER
        self._cells = {scene: survey.whole(scene) for scene in (*split.train, *split.held_out)}
        blank = np.array([self._cells[scene][..., 1].mean() / 255 for scene in split.train])
        self.scenes = split.train[(blank <= settings.max_blank) & (blank < 1)]
        if dropped := len(split.train) - len(self.scenes):
            rule = f"--max-blank {settings.max_blank:g}"
            print(f"{dropped} of {len(split.train)} training scenes are too blank for {rule}, and are left out.")
        # By default the others make up for a dropped scene, so that an epoch stays in proportion to the fraction.
        self.epoch_size = settings.epoch_size(len(self.scenes if self._paper else split.train))
        if not (len(self.scenes) and self.epoch_size):
            raise InputError("Too few scenes are left to train on. Give more, or a larger --fraction or --max-blank.")

    def rate(self) -> Any:
        if not self._paper:
            return cosine_rate(self)
        steps = STEP_EPOCHS * self.epoch_size // self.settings.batch
        return keras.optimizers.schedules.ExponentialDecay(self.settings.rate, steps, 0.1, staircase=True)

    def loss(self, network: keras.Model, batch: Batch) -> Tensor:
        pixels, labels = batch["views"][:, 0, ..., :3], batch["views"][:, 0, ..., 3]
        if "gain" in batch:
            pixels = ops.cast(ops.clip(ops.cast(pixels, "float32") * batch["gain"] + batch["haze"], 0, 255), "uint8")
        return losses.loss(network(pixels, training=True)[..., 0], labels, self.settings.batch)

    def predict(self, network: keras.Model, batch: Batch) -> Tensor:
        return network(batch["views"][:, 0, ..., :3], training=False)[..., 0]

    def training_epoch(self, epoch: int) -> Batch:
        rng = np.random.default_rng([self.settings.seed, epoch])
        plan = self._draw_crops(rng, self.scenes, self.epoch_size, 1 if self._paper else _ROADLESS_WEIGHT)
        if self.settings.augment is Augment.FULL:
            plan |= draw_turns(rng, plan["sources"].shape, self.settings.shape[0])
            if not self._paper:  # Each flight has its own light.
                each = self.epoch_size, 1, 1
                plan["gain"] = np.float32(rng.uniform(0.7, 1.3, (*each, 1)) * rng.uniform(0.94, 1.06, (*each, 3)))
                plan["haze"] = np.float32(rng.uniform(-20, 20, (*each, 1)))
        return plan

    def validation_epoch(self) -> Batch:
        """The same crops each time."""
        if not len(self._held_out):
            return {"sources": self._held_out}
        count = min(_MOST_VALIDATION_CROPS, self.epoch_size // 16 + 1)
        return self._draw_crops(np.random.default_rng(0), self._held_out, count, 1)

    def score(self, logits: Array) -> dict[str, float]:
        labels, probabilities = self._validation_crops[..., 3], np.asarray(ops.sigmoid(logits))
        return {
            "held_out_loss": float(losses.loss(logits, labels, len(logits))),
            "soft_dice": float(losses.soft_dice(probabilities, labels).mean()),
            "f1": detection(confusion(labels, probabilities > self.settings.threshold))["f1"] or 0,
        }

    def pictures(self, logits: Array) -> dict[str, Pixels]:
        crops = self._validation_crops[:_SHOWN_CROPS]
        target = np.select([crops[..., 3] == ROAD, crops[..., 3] == BLANK], [255, 128])
        greys = [np.stack([grey] * 3, -1) for grey in (target, 255 * np.asarray(ops.sigmoid(logits[:_SHOWN_CROPS])))]
        rows = np.concatenate([crops[..., :3], *greys], 2).astype(np.uint8)
        return {"image_target_prediction": np.vstack(list(rows))}

    @cached_property
    def _validation_crops(self) -> Pixels:
        plan = self.validation_epoch()
        crops = np.empty((len(plan["sources"]), *self.settings.shape, 4), np.uint8)
        for (source,), (corner,), crop in zip(plan["sources"], plan["corners"], crops, strict=True):
            self.images.read(source, crop, corner)
        return crops

    def _draw_crops(self, rng: np.random.Generator, scenes: Indices, count: int, roadless: float) -> Batch:
        """Each is centred in a random cell that is not blank."""
        grids = [self._cells[scene] for scene in scenes]
        chances = [(np.where(grid[..., 0], 1, roadless) * (255.001 - grid[..., 1])).ravel() for grid in grids]
        # The root keeps a few dense towns from taking most of the crops.
        weights = np.concatenate([chance / np.sqrt(chance.sum()) for chance in chances])
        cells = rng.choice(len(weights), count, p=weights / weights.sum())
        starts = np.cumsum([0] + [grid[..., 0].size for grid in grids])
        which = np.searchsorted(starts, cells, "right") - 1
        places = np.column_stack(np.divmod(cells - starts[which], np.array([grid.shape[1] for grid in grids])[which]))
        corners = places * CELL + rng.integers(CELL, size=places.shape) - np.array(self.settings.shape) // 2
        room = np.array([self.images.shapes[scene][:2] for scene in scenes[which]]) - self.settings.shape
        return {"sources": scenes[which][:, None], "corners": np.clip(corners, 0, room)[:, None]}
