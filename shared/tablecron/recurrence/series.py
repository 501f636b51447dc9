"""A rule with its zone, anchor, bounds and exceptions applied: the occurrences themselves."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date, datetime, time, timedelta, tzinfo
from functools import cached_property
from math import gcd
from typing import NamedTuple

from tablecron.errors import ScheduleError
from tablecron.recurrence.calendars import calendar_of
from tablecron.recurrence.describe import describe_rule
from tablecron.recurrence.durations import DAY
from tablecron.recurrence.instants import Written
from tablecron.recurrence.moves import Moved
from tablecron.recurrence.rule import DaysOff, Rule
from tablecron.recurrence.timeline import (
    FIRST,
    LAST,
    ClockFace,
    Elapsed,
    Timeline,
    WallClock,
    day_of,
    naive,
    offset_at,
    resolve,
    seconds_of,
)
from tablecron.recurrence.wall import LAST_YEAR, WallRule

DEFAULT_ANCHOR = datetime(2001, 1, 1)  # a Monday, a 1st and a January
_SOME_TIME = seconds_of(DEFAULT_ANCHOR)
_UNIX_EPOCH = seconds_of(datetime(1970, 1, 1))


def first_instant(start: Written, zone: tzinfo) -> int:
    """Rounded up, so that nothing runs early."""
    return max(seconds_of(start.utc(zone)) + bool(start.value.microsecond), FIRST)


def last_instant(end: Written, zone: tzinfo) -> int:
    if end.date_only and end.value.date() < date.max:
        return seconds_of(Written(end.value + timedelta(days=1)).utc(zone)) - 1
    return seconds_of(end.utc(zone))


class Given(NamedTuple):
    """What a schedule's row adds to its text."""

    start: Written | None
    end: Written | None
    seen_on: date | None  # the anchor, when nothing gives a start
    count_from: int | None  # and the instant from which a count then runs


class Series:
    """What fires: the rule's own occurrences, moved to working days, less the dates after `except`."""

    def __init__(self, rule: Rule, zone: tzinfo, given: Given) -> None:
        self._zone = zone
        self.unmoved = Unmoved(rule, zone, given)
        self.rule = self.unmoved.rule
        self.calendars = [calendar_of(code) for code in rule.calendar_codes]
        off = rule.days_off
        self.moved = Moved(self.unmoved, calendar_of(off.move_in), off.move, zone) if off.move else None
        self._dates = {day.toordinal() for day in off.dates}
        # A move stays within the bounds. The start of `once` is its time, and no bound.
        self._first, self._last = _bounds(replace(rule, until=None) if rule.added else rule, zone, given)
        if rule.once or rule.added:
            self._first = first_instant(given.start, zone) if given.start and rule.added else FIRST
        has_start = rule.start or given.start or rule.added
        if (has_start or off != DaysOff()) and self.first_from(FIRST if has_start else _SOME_TIME) is None:
            limits = [calendar.coverage for calendar in self.calendars]
            raise ScheduleError(
                "the schedule never fires: no occurrence is left between its start and its end; "
                + "; ".join(["check its dates, count and exceptions", *limits])
            )

    def first_from(self, instant: int) -> int | None:
        instant = max(instant, self._first)
        while instant <= self._last:
            found = (self.moved or self.unmoved).first_from(instant)
            if found is None or found > self._last:
                return None
            if not self._dates or day_of(found, self._zone) not in self._dates:
                return found
            instant = _next_day(found, self._zone)
        return None

    def shortest_gap(self) -> int | None:
        return self.unmoved.shortest_gap(moved=self.moved is not None)


class Unmoved:
    """The rule's own occurrences within its bounds and count, less its exceptions and holidays."""

    def __init__(self, rule: Rule, zone: tzinfo, given: Given) -> None:
        origin = rule.start or given.start
        if rule.once and origin is None:
            raise ScheduleError("'once' needs a date and time in StartAt")
        self._zone = zone
        self._first, self._last = _bounds(rule, zone, given)
        self._excluded = {seconds_of(when.utc(zone)) for when in rule.excluded if not when.date_only}
        self._excluded_days = {when.value.toordinal() for when in rule.excluded if when.date_only}
        self._holidays = [calendar_of(code) for code in rule.days_off.holidays_in]
        anchor = _anchor(rule, origin, zone, given.seen_on)
        self._added = sorted({_added_instant(when, anchor, zone) for when in rule.added})
        begins = first_instant(origin, zone) if origin else None
        self.rule = rule if rule.is_elapsed else rule.filled_from(anchor)
        self._timeline = _timeline(self.rule, zone, anchor, begins)
        self._probe = self._first if origin else seconds_of(anchor)  # where to look for typical occurrences
        self._refuse_if_barren()
        count_from = given.count_from if rule.counts_runs and given.count_from else begins or given.count_from
        if (count := 1 if rule.once else rule.count) and count_from:
            self._probe = self._first = max(self._first, count_from)
            self._last = min(self._last, self._nth_from(max(count_from, begins or FIRST), count))
        if rule.only_added:
            self._last = FIRST
        self._covered = range(
            max((resolve(each.days.start * DAY, zone) for each in self._holidays), default=FIRST),
            min((resolve(each.days.stop * DAY, zone) for each in self._holidays), default=LAST + 1),
        )

    @cached_property
    def _start_wall(self) -> int:
        return self._wall(self._first)

    @cached_property
    def _covered_wall(self) -> int:
        return self._wall(self._covered.start)

    def first_from(self, instant: int) -> int | None:
        instant = max(instant, self._covered.start)
        while instant in self._covered:
            found = self._of_rule(instant)
            if self._added:
                found = min(filter(None, (found, self._added_from(instant))), default=None)
            if found is None or found not in self._covered:
                return None
            if (instant := self._past_exception(found)) == found:
                return found
        return None

    def first_wall_from(self, wall: int) -> int | None:
        """As `first_from`, on the wall clock, where a time that daylight saving skips keeps its place."""
        wall = max(wall, self._covered_wall)
        while wall <= LAST:
            walls = (self._wall_of_rule(wall), self._first_wall(self._added_from, wall))
            found = min(filter(None, walls), default=None)
            if found is None or (instant := resolve(found, self._zone)) not in self._covered:
                return None
            if (later := self._past_exception(instant)) == instant:
                return found
            wall = found + 1 if later == instant + 1 else (found // DAY + 1) * DAY
        return None

    def shortest_gap(self, *, moved: bool) -> int | None:
        first = self.first_from(min([self._probe, *self._added]))
        if first is not None and (self._first > FIRST or self._added) and self.first_from(first + 1) is None:
            return None
        timeline = self._timeline
        if self.rule.only_added:
            gap = None
        elif isinstance(timeline, Elapsed):
            gap = gcd(timeline.step, DAY) if moved else timeline.step
        else:
            gap = (
                timeline.rule.shortest_gap_on_any_days() if moved else timeline.rule.shortest_gap(self._probe)
            )
        return min(filter(None, (gap, *self._gaps_beside_added(gap or 0))), default=None)

    def _gaps_beside_added(self, gap: int) -> Iterator[int]:
        for added in self._added:
            before = self._of_rule(added - gap)
            for near in (before, self._of_rule(added), self._added_from(added + 1)):
                yield abs(near - added) if near else 0

    def _of_rule(self, instant: int) -> int | None:
        instant = max(instant, self._first)
        found = self._timeline.first_from(instant) if instant <= self._last else None
        return None if found is None or found > self._last else found

    def _added_from(self, instant: int) -> int | None:
        index = bisect_left(self._added, instant)
        return self._added[index] if index < len(self._added) else None

    def _wall_of_rule(self, wall: int) -> int | None:
        if isinstance(self._timeline, Elapsed):
            return self._first_wall(self._of_rule, wall)
        found = self._timeline.rule.first_from(max(wall, self._start_wall))
        return None if found is None or resolve(found, self._zone) > self._last else found

    def _first_wall(self, first_from: Callable[[int], int | None], wall: int) -> int | None:
        found = first_from(resolve(wall, self._zone))
        while found is not None and self._wall(found) < wall:  # The clocks went back.
            found = first_from(found + wall - self._wall(found))
        return found and self._wall(found)

    def _wall(self, instant: int) -> int:
        return instant + offset_at(instant, self._zone)

    def _past_exception(self, instant: int) -> int:
        """`instant`, or where to look next if it is left out."""
        if self._excluded_days or self._holidays:
            day = day_of(instant, self._zone)
            if day in self._excluded_days or any(calendar.holiday(day) for calendar in self._holidays):
                return _next_day(instant, self._zone)
        return instant + (instant in self._excluded)

    def _refuse_if_barren(self) -> None:
        if self._timeline.first_from(self._probe) is None:
            hint = ", and that its interval can reach them from StartAt" if self.rule.interval > 1 else ""
            if code := self.rule.days.calendar:
                hint += f"; {calendar_of(code).coverage}"
            raise ScheduleError(
                f"the schedule never fires: nothing matches '{describe_rule(self.rule)[:200]}'; "
                f"check that those days and times exist{hint}"
            )

    def _nth_from(self, instant: int, count: int) -> int:
        if isinstance(self._timeline, Elapsed):
            return self._timeline.first_from(instant) + (count - 1) * self._timeline.step
        for _ in range(count):
            found = self._timeline.first_from(instant) if instant <= self._last else None
            if found is None:
                break
            instant = found + 1
        return instant - 1


def _next_day(instant: int, zone: tzinfo) -> int:
    return max(resolve((day_of(instant, zone) + 1) * DAY, zone), instant + 1)


def _added_instant(when: Written, anchor: datetime, zone: tzinfo) -> int:
    """A date alone takes the time of the rule's start."""
    if when.date_only:
        when = Written(datetime.combine(when.value, anchor.time()))
    return min(first_instant(when, zone), LAST)


def _bounds(rule: Rule, zone: tzinfo, given: Given) -> tuple[int, int]:
    starts = [first_instant(start, zone) for start in (rule.start, given.start) if start]
    ends = [last_instant(end, zone) for end in (rule.until, given.end) if end]
    first, last = max([FIRST, *starts]), min([LAST, *ends])
    if first > LAST or any(start and start.value.year > LAST_YEAR for start in (rule.start, given.start)):
        raise ScheduleError(f"the start must be in the year {LAST_YEAR} or earlier")
    if starts and last < first:
        raise ScheduleError(
            "the schedule ends before it starts; move EndAt (or UNTIL) later, or StartAt earlier"
        )
    return first, last


def _timeline(rule: Rule, zone: tzinfo, anchor: datetime, begins: int | None) -> Timeline:
    if rule.is_elapsed:
        return Elapsed(begins or _UNIX_EPOCH, rule.unit * rule.interval)
    return (ClockFace if rule.reads_clock_face else WallClock)(WallRule(rule, seconds_of(anchor)), zone)


def _anchor(rule: Rule, origin: Written | None, zone: tzinfo, seen_on: date | None) -> datetime:
    """The wall time that intervals count from, and that supplies what the rule leaves open."""
    if origin:
        wall = origin.wall(zone)
        return naive(seconds_of(wall) + bool(wall.microsecond))
    return datetime.combine(seen_on, time()) if seen_on and not rule.plain_defaults else DEFAULT_ANCHOR
