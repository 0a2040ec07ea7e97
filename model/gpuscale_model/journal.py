"""What a model's folder shows of its training: TensorBoard events, `history.csv` and the curves."""

import io
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from tensorboardX import SummaryWriter

from gpuscale_model.files import write_atomically
from gpuscale_model.images import Pixels
from gpuscale_model.saved import History

_STYLES = [("#0072B2", "-"), ("#D55E00", "--"), ("#009E73", ":")]


class Journal:
    def __init__(self, folder: Path, title: str, history: History) -> None:
        self._folder, self._title, self.history = folder, title, history
        # After a kill, the events may run an epoch ahead of the checkpoint.
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=len(history) + 1)

    def add(self, scores: dict[str, float], gradients: dict[str, NDArray[Any]], pictures: dict[str, Pixels]) -> None:
        self.history.append(scores)
        epoch = len(self.history)
        for name, value in scores.items():
            self._board.add_scalar(name, value, epoch)
        for name, values in gradients.items():
            sample = values.ravel()[:: values.size // 20_000 | 1]
            self._board.add_histogram(f"gradients/{name}", sample, epoch, bins=40)
        for name, pixels in pictures.items():
            self._board.add_image(name, pixels, epoch, dataformats="HWC")
        self._board.flush()

    def close(self) -> None:
        self._board.close()
        rows = [["epoch", *self.history[0]]]
        rows += [[str(epoch), *(f"{x:.6g}" for x in scores.values())] for epoch, scores in enumerate(self.history, 1)]
        write_atomically(self._folder / "history.csv", "".join(",".join(row) + "\n" for row in rows).encode())
        figure = self._curves()
        for kind in ("png", "svg"):
            figure.savefig(content := io.BytesIO(), format=kind, dpi=130)
            write_atomically(self._folder / f"curves.{kind}", content.getvalue())

    def _curves(self) -> Figure:
        losses = [name for name in self.history[0] if name.endswith("loss")]
        scores = [name for name in self.history[0] if name not in losses]
        panels = {"Loss": losses} | ({"Score on held-out data": scores} if scores else {})
        figure = Figure((4.8 * len(panels), 3.8), layout="constrained")
        last = ", ".join(f"{name.replace('_', ' ')} {self.history[-1][name]:.2f}" for name in scores or losses)
        figure.suptitle(f"{self._title}\nends with {last}")
        for axes, (label, names) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
            for name, (colour, dashes) in zip(names, _STYLES, strict=False):
                points = range(1, len(self.history) + 1), [each[name] for each in self.history]
                axes.plot(*points, dashes, color=colour, marker=".", label=name.replace("_", " "))
            axes.set(xlabel="Epoch", ylabel=label, ylim=(0, None if names is losses else 1.02))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.legend(frameon=False)
        return figure
