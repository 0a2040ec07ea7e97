"""The flood workloads, as the training loop sees them."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from gpuscale_model.backends import Batch, Tensor
from gpuscale_model.flood import losses
from gpuscale_model.flood.data import SHAPE, Indices, Split
from gpuscale_model.flood.network import paper_network
from gpuscale_model.settings import Augment, Settings, Workload
from gpuscale_model.views import draw_changes

UNLABELLED_VIEWS = 2
UNLABELLED_WEIGHT = 100
# The weight rises from 0 over this many labelled images, as in MixMatch: early guesses are noise.
RAMP_IMAGES = 16_000


@dataclass(frozen=True)
class FloodTask:
    settings: Settings
    labels: Indices
    split: Split

    def network(self) -> keras.Model:
        return paper_network()

    def optimizer(self) -> keras.Optimizer:
        return keras.optimizers.Adam(0.001)

    def loss(self, network: keras.Model, batch: Batch) -> Tensor:
        return (losses.semi_supervised if self._semi else losses.supervised)(network, batch)

    def predict(self, network: keras.Model, batch: Batch) -> Tensor:
        return losses.view_logits(network, batch["views"], training=False)[:, 0]

    def training_epoch(self, epoch: int) -> Batch:
        """A pass over the labelled images in full batches. It depends on no device count."""
        rng = np.random.default_rng([self.settings.seed, epoch])
        full = len(self.split.train) // self.settings.batch * self.settings.batch
        labelled = np.concatenate([rng.permutation(self.split.train)[:full] for _ in range(self.settings.passes)])
        count = len(labelled)
        plan: Batch = {"sources": labelled[:, None], "labels": self.labels[labelled].astype(np.float32)}
        if self._semi:
            unlabelled = np.resize(rng.permutation(self.split.unlabelled), count)
            plan["sources"] = np.column_stack([labelled] + [unlabelled] * UNLABELLED_VIEWS)
            seen = epoch * count + np.arange(count, dtype=np.float32)
            plan["weight"] = UNLABELLED_WEIGHT * np.minimum(1, seen / RAMP_IMAGES)
        if self.settings.augment is Augment.FULL:
            plan |= draw_changes(rng, plan["sources"].shape, SHAPE)
        return plan

    def validation_epoch(self) -> Batch:
        return {"sources": self.split.held_out[:, None]}

    def score(self, logits: NDArray[Any]) -> dict[str, float]:
        truth = self.labels[self.split.held_out]
        right = (logits > 0) == truth
        # Always answering "non-flooded" is 87% accurate on FloodNet, so accuracy alone would flatter.
        balanced = np.mean([right[truth == label].mean() for label in np.unique(truth)])
        return {"accuracy": float(right.mean()), "balanced_accuracy": float(balanced)}

    @property
    def _semi(self) -> bool:
        return self.settings.workload is Workload.SEMI
