"""An APScheduler trigger with cron's own meaning.

APScheduler's CronTrigger counts weekdays from Monday, wants both day and weekday to match, and fires 01:30 twice
when the clocks go back. cronsim does what Debian's cron does.
"""

from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo

from apscheduler.triggers.base import BaseTrigger
from cronsim import CronSim


class Cron(BaseTrigger):  # type: ignore[misc]
    def __init__(self, expression: str, zone: str | None) -> None:
        self.expression = expression
        self.zone = ZoneInfo(zone) if zone else _local_zone()

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        after = (previous_fire_time or now).timestamp()
        # Asked during the repeated hour, cronsim offers that hour's first passing, which is over.
        return next((time for time in CronSim(self.expression, self.local(after)) if time.timestamp() > after), None)

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, self.zone)


def _local_zone() -> tzinfo | None:
    from tzlocal import get_localzone

    try:
        return get_localzone()
    except (LookupError, ValueError):  # TZ is a rule such as CET-1CEST, which has no name
        return datetime.now().astimezone().tzinfo
