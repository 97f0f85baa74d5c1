"""What the chapters share: one look for figures, saving them, and the committed timing tables."""

import os
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from mnlnb.plots import PALETTE
from mnlnb.shipped import FIGURES_VARIABLE, shipped


def use_style() -> None:
    plt.rcParams.update(
        {
            "axes.prop_cycle": cycler(color=PALETTE),
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlesize": 10,
            "figure.constrained_layout.use": True,
            "figure.dpi": 80,
            "figure.figsize": (6.4, 3.8),
            "legend.fontsize": 9,
            "legend.frameon": False,
        }
    )


def show(figure: Figure, name: str, caption: str, numbers: pd.DataFrame | None = None) -> None:
    """Display a figure over its plain-text caption.

    Under `mnlnb reproduce`, also write name.png, name.pdf and, given its numbers, name.csv.
    """
    figure.supxlabel(textwrap.fill(caption, int(14 * figure.get_figwidth())), fontsize=8.5)
    if folder := os.environ.get(FIGURES_VARIABLE):
        figure.savefig(Path(folder, f"{name}.png"), dpi=120)
        figure.savefig(Path(folder, f"{name}.pdf"), metadata={"CreationDate": None})
        if numbers is not None:
            numbers.to_csv(Path(folder, f"{name}.csv"), index=False, float_format="%.6g")
    plt.show()


def benchmark_table(name: str) -> pd.DataFrame:
    """A table that `benchmarks/` measured. Chapters time nothing, so their outputs repeat."""
    return pd.read_csv(shipped("benchmarks/results") / f"{name}.csv")
