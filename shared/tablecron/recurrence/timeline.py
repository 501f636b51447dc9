"""Rules as instants: the one place where daylight saving is decided.

An instant is a count of seconds like a wall time (see `wall`), on the UTC clock.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from tablecron.recurrence.durations import DAY, HOUR
from tablecron.recurrence.wall import LAST_DAY, WallRule

FIRST = datetime(2, 1, 1).toordinal() * DAY  # a year's margin at each end keeps `datetime` from overflowing
LAST = (LAST_DAY + 1) * DAY - 1
_SECOND = timedelta(seconds=1)
_MOST_SKIPS = 500


def seconds_of(moment: datetime) -> int:
    """The wall time of a naive datetime, or the instant of an aware one, rounded down."""
    wall = moment.toordinal() * DAY + moment.hour * 3600 + moment.minute * 60 + moment.second
    offset = moment.utcoffset()
    return wall - offset // _SECOND if offset else wall


def naive(seconds: int) -> datetime:
    return datetime.min + timedelta(0, seconds - DAY)


def in_zone(instant: int, zone: tzinfo) -> datetime:
    """The instant in the zone; in a repeated hour, in the zone's offset of that moment.

    Python orders two datetimes of one zone by wall time, and never finds one in a repeated hour equal
    to a datetime of another zone. With a fixed offset, both come out right.
    """
    local = _local(instant, zone)
    offset = local.utcoffset() or timedelta()
    if offset != local.replace(fold=1 - local.fold).utcoffset():
        return local.replace(tzinfo=timezone(offset, local.tzname() or ""))
    return local


def resolve(wall: int, zone: tzinfo) -> int:
    """The instant of a wall time: later by the gap's length in a gap, and the first of two."""
    return wall - (zone.utcoffset(naive(wall)) or timedelta()) // _SECOND


def offset_at(instant: int, zone: tzinfo) -> int:
    return (_local(instant, zone).utcoffset() or timedelta()) // _SECOND


def day_of(instant: int, zone: tzinfo) -> int:
    return (instant + offset_at(instant, zone)) // DAY


def _local(instant: int, zone: tzinfo) -> datetime:
    # Adding to an aware datetime is much quicker than `replace`, and every search passes here many times.
    return zone.fromutc(datetime(1, 1, 1, 0, 0, 0, 0, zone) + timedelta(0, instant - DAY))


def _transition(before: int, after: int, zone: tzinfo) -> int:
    """The first instant with a new offset, between two instants whose offsets differ."""
    # From whole hours, so that the searches around one change share an answer. No zone changes twice so soon.
    return _bisect(before - before % HOUR, after + -after % HOUR, zone)


@lru_cache(maxsize=1024)
def _bisect(before: int, after: int, zone: tzinfo) -> int:
    old = offset_at(before, zone)
    while after - before > 1:
        middle = (before + after) // 2
        before, after = (middle, after) if offset_at(middle, zone) == old else (before, middle)
    return after


@dataclass(frozen=True, slots=True)
class Elapsed:
    anchor: int
    step: int

    def first_from(self, instant: int) -> int:
        return instant + (self.anchor - instant) % self.step


@dataclass(frozen=True, slots=True)
class WallClock:
    """Each matching wall time happens once, at the instant that `resolve` gives it."""

    rule: WallRule
    zone: tzinfo

    def first_from(self, instant: int) -> int | None:
        offset, earlier = offset_at(instant, self.zone), offset_at(instant - DAY, self.zone)
        if earlier == offset:
            return self._first_from_wall(instant + offset)
        change = _transition(instant - DAY, instant, self.zone)
        if earlier > offset:  # wall times up to the change have had their turn
            return self._first_from_wall(max(instant + offset, change + earlier))
        found = self._first_from_wall(instant + offset)
        moved = self.rule.first_from(instant + earlier)
        if moved is not None and moved < change + offset:  # from the gap, and still to come
            return moved - earlier if found is None else min(moved - earlier, found)
        return found

    def _first_from_wall(self, wall: int) -> int | None:
        match = self.rule.first_from(wall)
        if match is None:
            return None
        instant = resolve(match, self.zone)
        offset = offset_at(instant, self.zone)
        if instant + offset == match:
            return instant
        # Moved out of a gap, so a time just after the gap may come sooner.
        following = self.rule.first_from(_transition(match - offset, instant, self.zone) + offset)
        return instant if following is None else min(instant, resolve(following, self.zone))


@dataclass(frozen=True, slots=True)
class ClockFace:
    """Every instant at which the zone's clock shows a matching time."""

    rule: WallRule
    zone: tzinfo

    def first_from(self, instant: int) -> int | None:
        for _ in range(_MOST_SKIPS):  # a rule may match nothing but gaps
            offset = offset_at(instant, self.zone)
            match = self.rule.first_from(instant + offset)
            if match is None:
                return None
            found = match - offset
            near = min(found, instant + DAY)
            if offset_at(near, self.zone) != offset:
                instant = _transition(instant, near, self.zone)
            elif near == found:
                return found
            else:
                instant = max(near, found - DAY)
        return None


# Each has `first_from(instant)`: the first occurrence that is not before it.
Timeline = Elapsed | WallClock | ClockFace
