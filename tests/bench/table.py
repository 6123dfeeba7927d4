"""What a benchmark yields, and how it is printed."""

from dataclasses import dataclass


@dataclass
class Row:
    """One measure. The target bounds perfd's figure or, with `of_peer`, its ratio to the peer's."""

    measure: str
    perfd: float
    peer: float | None = None
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None
    of_peer: bool = False

    def met(self):
        """None where there is no target."""
        if self.at_most is None and self.at_least is None:
            return None
        value = self.perfd / self.peer if self.of_peer else self.perfd
        return ((self.at_most is None or value <= self.at_most)
                and (self.at_least is None or value >= self.at_least))

    def _figure(self, value):
        if value is None:
            return ""
        digits = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return f"{digits} {self.unit}".strip()

    def cells(self):
        show = ratio if self.of_peer else self._figure
        bounds = [f"{sign} {show(bound)}" for sign, bound
                  in ((">=", self.at_least), ("<=", self.at_most)) if bound is not None]
        return [self.measure, self._figure(self.perfd), self._figure(self.peer),
                ratio(self.perfd / self.peer) if self.peer else "", ", ".join(bounds),
                {True: "met", False: "MISSED", None: ""}[self.met()]]


def ratio(value):
    if 0 < value <= 0.5:
        return f"1/{1 / value:.3g}" if value > 0.01 else f"1/{1 / value:,.0f}"
    return f"{value:.3g}x"


def render(rows):
    lines = [["measure", "perfd", "peer", "ratio", "target", ""]] + [row.cells() for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
        for line in lines)
