"""What the group's owner may expect of its sizes, and whose doing it is when the group ends a node."""

import math

DESIRED = "DesiredCapacity"


class Owner:
    """Each size must end as its owner last set it.

    Auto Scaling has no compare-and-set, so two writes of an owner cannot be honoured by any program:
    one that our own call follows before a read could show it, and one of exactly our passing value.
    After those alone, the values that the race can leave are accepted too.
    """

    def __init__(self, sizes):
        self.sizes = dict(sizes)
        self.victims = 0  # nodes that the group may end because its owner made it smaller
        self._wrote_at = dict.fromkeys(sizes, -math.inf)
        self._earlier = {key: set() for key in sizes}
        self._raced = {key: set() for key in sizes}
        self._passing = {key: set() for key in sizes}
        self._unseen_change = 0

    def allows(self, edit):
        low, high, desired = (self.sizes | edit).values()
        return low <= high and (DESIRED not in edit or low <= desired <= high)

    def wrote(self, edit, before, after, now):
        self.victims += max(0, before[DESIRED] - after[DESIRED])
        low, high, desired = (self.sizes | edit).values()
        wanted = dict(zip(self.sizes, (low, high, min(max(desired, low), high)), strict=True))
        for key, value in wanted.items():
            if key in edit or before[key] != after[key]:
                self._earlier[key] = {self.sizes[key], *self._raced[key]}
                hidden = after[key] in self._passing[key]
                self._raced[key] = set(self._earlier[key]) if hidden else set()
                self._wrote_at[key] = now
                self._unseen_change *= key != DESIRED
            self.sizes[key] = value

    def we_wrote(self, operation, before, after, seen_until):
        for key in self.sizes:
            if before[key] == after[key]:
                continue
            self._passing[key] = {after[key]} - {self.sizes[key]}
            if seen_until > self._wrote_at[key]:
                continue
            if operation in ("SetDesiredCapacity", "UpdateAutoScalingGroup"):
                self._raced[key] |= {after[key], *self._earlier[key]}
            else:  # a whole swap nets to zero, and is no excuse
                self._unseen_change += after[key] - before[key]
                if self._unseen_change:
                    self._passing[key] |= {size + self._unseen_change for size in self._earlier[key]}

    def accepts(self, key, value):
        shifted = self.sizes[key] + (self._unseen_change if key == DESIRED else 0)
        return value in {self.sizes[key], shifted, *self._raced[key]}


class Zones:
    """Whether the zones are more uneven than they were before a call of ours."""

    def __init__(self):
        self._found = None

    def we_changed(self, before, after):
        if self._found is None and after > max(1, before):
            self._found = max(1, before)
        self.observe(after)

    def observe(self, spread):
        if self._found is not None and spread <= self._found:
            self._found = None

    @property
    def upset_by_us(self):
        return self._found is not None
