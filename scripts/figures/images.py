"""Figures about images. Each function draws into an empty Matplotlib figure."""

from quantize import quantize
from quantize.options.definitions import UserOptions
from quantize.options.resolver import resolve_settings
from quantize.prepare.loader import load_image
from quantize.reports.panels import LloydTrace

SUBJECTS = {"mona_lisa": "the Mona Lisa", "coffee": "a photograph of coffee"}
METHODS = ("lloyd", "minibatch", "fuzzy", "medoids", "kernel", "spectral")


def draw_cost(figure, image_path, k=4, iteration_count=10):
    """Plot the MSE by iteration for each seeding: the runs that `figure --steps` shows."""
    axes = figure.add_subplot(
        title=f"Lloyd's algorithm on {SUBJECTS[image_path.stem]}, K = {k}",
        xlabel="Iteration",
        ylabel="Cost per pixel (MSE)",
    )
    for init, line_style in {"random": "o-", "plain-k-means++": "s--", "k-means++": "^:"}.items():
        # The Python API does not return the seeds of an image, which are iteration 0.
        settings = resolve_settings(UserOptions({"k": k, "init": init}))
        trace = LloydTrace(load_image(str(image_path), settings), k)
        steps = range(min(iteration_count, trace.last_step) + 1)
        results = (trace.quantize_step(step).quantization for step in steps)
        costs = [result.summarize(counts_colors=False).distortion.mse for result in results]
        axes.plot(steps, costs, line_style, markersize=3.5, label=f"--init {init}")
    axes.set_xticks(range(iteration_count + 1))
    axes.set_ylim(bottom=0)
    axes.legend(handlelength=3)


def draw_methods(figure, image_path, k=6):
    """Show the image quantized to `k` colors by each of METHODS."""
    figure.set_figheight(3.3)
    for axes, method in zip(figure.subplots(2, 3).flat, METHODS, strict=True):
        result = quantize(image_path, k, method=method)
        axes.imshow(result.palette[result.indices])
        axes.set_title(f"{method}, MSE {result.report['distortion']['mse']:,.0f}")
        axes.set_axis_off()
