"""The flood workloads, as the training loop sees them."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from gpuscale_model.backends import Batch, Tensor
from gpuscale_model.cache import ImageCache
from gpuscale_model.data import Indices, Split, cycle
from gpuscale_model.flood import losses, metrics
from gpuscale_model.images import Pixels
from gpuscale_model.loop import Array, cosine_rate
from gpuscale_model.settings import Augment, Network, Recipe, Settings, Workload
from gpuscale_model.views import draw_changes

UNLABELLED_VIEWS = 2
FLOODED_SHARE = 3 / 8  # Of the labelled images drawn. A full half finds few more floods, for many false alarms.
DOUBT = 0.05  # In each label. With a few dozen floods, a network that may be certain learns them by heart.
PAPER_WEIGHT = 100
FINAL_WEIGHT = 10  # Reached at the last step, from 0 at the first, as in MixMatch: early guesses are noise.


@dataclass(frozen=True)
class FloodTask:
    settings: Settings
    images: ImageCache
    labels: Indices
    split: Split

    @property
    def epoch_size(self) -> int:
        return self.settings.epoch_size(len(self.split.train))

    def rate(self) -> Any:
        return self.settings.rate if self._paper else cosine_rate(self)

    def loss(self, network: keras.Model, batch: Batch) -> Tensor:
        return (losses.semi_supervised if self._semi else losses.supervised)(network, batch)

    def predict(self, network: keras.Model, batch: Batch) -> Tensor:
        return losses.view_logits(network, batch["views"], training=False)[:, 0]

    def training_epoch(self, epoch: int) -> Batch:
        """It depends on no device count, and on no earlier epoch."""
        rng, count = np.random.default_rng([self.settings.seed, epoch]), self.epoch_size
        labelled = cycle(rng, self.split.train, count) if self._paper else self._balanced(rng, count)
        plan: Batch = {"sources": labelled[:, None], "labels": self.labels[labelled].astype(np.float32)}
        if not self._paper:
            plan["labels"] = plan["labels"].clip(DOUBT, 1 - DOUBT)
        if self._semi:
            plan["sources"] = np.column_stack(
                [labelled] + [cycle(rng, self.split.unlabelled, count)] * UNLABELLED_VIEWS
            )
            progress = (epoch + np.arange(count, dtype=np.float32) / count) / self.settings.epochs
            plan["weight"] = np.full_like(progress, PAPER_WEIGHT) if self._paper else FINAL_WEIGHT * progress
        if self.settings.augment is Augment.FULL:
            plan |= draw_changes(rng, plan["sources"].shape, self.settings.shape)
            if self.settings.network is Network.RESNET:  # It knows water by smoothness, which noise would hide.
                del plan["noise"]
        return plan

    def validation_epoch(self) -> Batch:
        return {"sources": self.split.held_out[:, None]}

    def score(self, logits: Array) -> dict[str, float]:
        truth = self.labels[self.split.held_out]
        scores = metrics.scores(truth, logits, 0)
        loss = float(losses.cross_entropy(logits, truth.astype(np.float32)))
        return {"held_out_loss": loss} | {
            n: scores[n] for n in ("accuracy", "balanced_accuracy") if scores[n] is not None
        }

    def pictures(self, logits: Array) -> dict[str, Pixels]:
        return {}

    def _balanced(self, rng: np.random.Generator, count: int) -> Indices:
        """The classes take turns, so that every batch holds its share of floods, however rare they are."""
        turns = np.diff(np.floor(np.arange(count + 1) * FLOODED_SHARE + rng.random()))
        drawn = cycle(rng, self.split.train, count)  # What stays if a small fraction has only one class.
        for label in np.unique(labels := self.labels[self.split.train]):
            drawn[turns == label] = cycle(rng, self.split.train[labels == label], int((turns == label).sum()))
        return drawn

    @property
    def _semi(self) -> bool:
        return self.settings.workload is Workload.SEMI

    @property
    def _paper(self) -> bool:
        return self.settings.recipe is Recipe.PAPER
