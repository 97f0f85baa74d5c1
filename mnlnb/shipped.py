"""Where the notebooks and tables are, and where the chapters' figures go."""

from pathlib import Path

FIGURES_VARIABLE = "MNLNB_FIGURES"  # the environment variable by which a chapter is told


def shipped(folder: str) -> Path:
    """A folder that lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder
