"""Draws size against steps, one panel a workload."""

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

_LINES = {
    "all_states": ("every state, whole", "#999999"),
    "zstd": ("zstd of each state", "#e69f00"),
    "casstore": ("casstore", "#0072b2"),
}
# These are known only for the finished workload.
_POINTS = {
    "git": ("git, fully repacked", "#d55e00", "x"),
    "casstore_after_gc": ("casstore after gc", "#0072b2", "o"),
    "floor": ("floor", "#000000", "_"),
}


def draw(results, title, stem):
    figure = Figure(figsize=(max(7, 2.6 * len(results)), 4), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for panel, result in zip(panels, results, strict=True):
        steps = result["steps"]
        for key, (label, color) in _LINES.items():
            panel.plot(range(1, steps + 1), result["growth"][key], label=label, color=color)
        for key, (label, color, marker) in _POINTS.items():
            if (size := result["bytes"][key]) is not None:
                panel.plot(steps, size, marker, label=label, color=color, fillstyle="none")
        panel.set(title=result["workload"], xlabel="steps", yscale="log")
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        panel.yaxis.set_major_formatter(EngFormatter("B"))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", alpha=0.3)
    panels[0].set_ylim(bottom=10_000)
    panels[0].set_ylabel("size, log scale")
    figure.suptitle(title)
    handles, labels = panels[0].get_legend_handles_labels()
    columns = 6 if len(results) > 3 else 3
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    for suffix in (".svg", ".png"):
        figure.savefig(stem.with_suffix(suffix), dpi=150)
