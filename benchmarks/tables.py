"""Printing figures, and whether they meet their targets."""


def number(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def table(title, header, rows):
    lines = [[str(cell) for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    body = "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
    print(f"\n{title}\n\n{body}", flush=True)


class Verdicts:
    def __init__(self):
        self.rows = []

    def at_least(self, what, value, target, unit="", note=""):
        self.rows.append([what, f"{number(value)}{unit}{note}", f">= {number(target)}{unit}", value >= target])

    def at_most(self, what, value, target, unit=""):
        self.rows.append([what, f"{number(value)}{unit}", f"<= {number(target)}{unit}", value <= target])

    def ratio(self, workload, ratio, target):
        spread = f" ({number(ratio['low'])} to {number(ratio['high'])})"
        self.at_least(
            f"{workload}: {ratio.get('ours', 'augd')} against {ratio['against']}", ratio["ratio"], target, "x", spread
        )

    def show(self):
        """Returns whether every target was met."""
        table(
            "Targets", ["", "measured", "target", ""], [[*row[:3], "met" if row[3] else "MISSED"] for row in self.rows]
        )
        return all(row[3] for row in self.rows)
