"""The rows of the benchmark's table."""

from statistics import median


def spread(values, unit=""):
    def short(value):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    low, middle, high = map(short, [min(values), median(values), max(values)])
    return f"{middle}{unit}" + (f" ({low} to {high})" if len(values) > 1 else "")


def row(measure, values, unit, against=None, name="", target=""):
    pairs = zip(values, against, strict=True) if against else []
    ratio = f"{median(a / b for a, b in pairs):.2f} × {name}" if against else ""
    print(f"| {measure} | {spread(values, unit)} | {ratio} | {target} |", flush=True)
