"""`gpuscale-model cross-validate`: every labelled image is scored by a model that did not train on it."""

import dataclasses
import sys
import time
from typing import Any

import numpy as np

from gpuscale_model import backends, pretrained, workloads
from gpuscale_model.flood import metrics
from gpuscale_model.flood.answer import flood_probabilities
from gpuscale_model.flood.data import UNLABELLED, Photos, split
from gpuscale_model.inference import predictor_of
from gpuscale_model.settings import Settings
from gpuscale_model.threads import with_bar


def cross_validate(settings: Settings, photos: Photos, folds: int, *, consecutive: bool) -> dict[str, Any]:
    """Each fold has its own seed. Its test images are looked at once, after the last epoch."""
    runs = []
    for number, test in enumerate(photos.folds(folds, settings.seed, consecutive=consecutive)):
        own = dataclasses.replace(settings, seed=settings.seed + number, holdout=0)
        runs.append((own, split(photos.labels, own, test)))
        workloads.check_split(own, photos, runs[-1][1])
    imagenet, images = pretrained.locate(settings), photos.cache(settings)
    backend = backends.start(settings)

    from gpuscale_model.loop import Trainer

    answers, each = np.zeros(len(photos.files)), []
    for number, (own, parts) in enumerate(runs, 1):
        start = time.monotonic()
        trainer = Trainer(workloads.make_task(own, photos, parts, images), backend, imagenet)
        for epoch in with_bar(range(own.epochs), own.epochs, f"Fold {number}/{folds}"):
            trainer.train_epoch(epoch)
        predictor = predictor_of(trainer.network, backend)
        for first in range(0, len(parts.held_out), own.devices):
            group = np.resize(parts.held_out[first : first + own.devices], own.devices)
            answers[group] = flood_probabilities(predictor, [images.whole(index) for index in group.tolist()])
        scores = metrics.scores(photos.labels[parts.held_out], answers[parts.held_out], own.threshold)
        each.append({"seed": own.seed, "seconds": time.monotonic() - start} | scores)
        line = "balanced accuracy {balanced_accuracy:.3f}, F1 {f1:.3f}, {seconds:.0f} s".format_map(each[-1])
        print(f"Fold {number}/{folds}: {line}", file=sys.stderr, flush=True)
    labelled = photos.labels != UNLABELLED
    kind = "folds of consecutive file names" if consecutive else "random stratified folds"
    scored = f"{labelled.sum()} {'generated' if photos.generated else 'labelled'} images, pooled over {folds} {kind}"
    pooled = metrics.beside_baseline(photos.labels[labelled], answers[labelled], settings.threshold)
    return {"scored": scored, **pooled, "folds": each}
