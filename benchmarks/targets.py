"""Collects measured figures beside their targets."""


class Targets:
    def __init__(self):
        self._rows = []

    def at_least(self, name, value, bound):
        self._rows.append((name, value, f"at least {bound}", value >= bound))

    def at_most(self, name, value, bound):
        self._rows.append((name, value, f"at most {bound}", value <= bound))

    def report(self):
        """Print a table, and return the exit status: 1 if any target was missed."""
        print("\n| Figure | Measured | Target | |\n|---|---:|---|---|")
        for name, value, target, met in self._rows:
            print(f"| {name} | {value:.2f} | {target} | {'met' if met else 'MISSED'} |")
        return int(not all(met for *_, met in self._rows))
