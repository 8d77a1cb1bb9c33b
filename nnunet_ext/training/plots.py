"""When `progress.png` is drawn."""

import time

from nnunetv2.training.logging.nnunet_logger import LocalLogger


class OccasionalPlots(LocalLogger):
    """Draws nnU-Net's plot at most once a minute: on a fast GPU it can take a fifth of an epoch."""

    def __init__(self) -> None:
        super().__init__()
        self._drawn_at = time.monotonic()

    def plot_progress_png(self, output_folder: str) -> None:
        if time.monotonic() - self._drawn_at >= 60:
            self.plot_now(output_folder)

    def plot_now(self, output_folder: str) -> None:
        super().plot_progress_png(output_folder)
        self._drawn_at = time.monotonic()
