"""Draws the README's chart from the tables in docs/performance.md: python benchmarks/chart.py"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
GROUPS = {
    "Recipes": ("recipes, two CPU cores", "#0b5394", ""),
    "Other networks": ("other networks, two CPU cores", "#6fa8dc", ""),
    "Your own layers": ("layers of your own, two CPU cores", "#6aa84f", ""),
    "GPU": ("recipes, H100, version 0.1.0", "#e69138", " (GPU)"),
}


def main() -> None:
    parts = re.split(r"^## (.*)$", (DOCS / "performance.md").read_text(), flags=re.MULTILINE)
    sections = dict(zip(parts[1::2], parts[2::2]))
    figure = Figure(figsize=(7.5, 9.5), dpi=110, layout="constrained")
    axes = figure.subplots()
    for heading, (label, colour, suffix) in GROUPS.items():
        rows = re.findall(r"^\| `(\S+)` \|.*\*\*([\d.]+)x\*\*", sections[heading], re.MULTILINE)
        ratios = sorted(((float(ratio), name + suffix) for name, ratio in rows), reverse=True)
        bars = axes.barh([n for _, n in ratios], [r for r, _ in ratios], color=colour, label=label)
        axes.bar_label(bars, fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.set_xlabel("training speed, where the fastest of PyTorch, TensorFlow and JAX is 1")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right", bbox_to_anchor=(1, 0.22))
    figure.savefig(DOCS / "images" / "speed.png")


if __name__ == "__main__":
    main()
