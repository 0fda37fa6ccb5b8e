"""What has lately held the product up, in which time its knowledge has aged."""

from tests.protocol.loop import current
from tests.protocol.scheduler import SCHEDULERS

# After this long, whatever was held up has been read again.
_SECONDS_EXCUSED = 15
# A waiting request looks at the other hosts at least this often.
LOOK_SECONDS = 3


class Excuses:
    def __init__(self, loop):
        self._loop = loop
        #: Who was held up (a plan's id, or a process), until when, and for how long.
        self._delays = []

    def note_delay(self, seconds):
        thread = current()
        action = getattr(thread, "action", None)
        who = action["input_parameters"]["plan_id"] if action else getattr(thread, "process", None)
        self._delays.append((who, self._loop.time + seconds, seconds))

    def note_failed_call(self):
        if getattr(current(), "process", None) in SCHEDULERS:
            self.note_delay(LOOK_SECONDS)

    def delays_of(self, *whose):
        since = self._loop.time - _SECONDS_EXCUSED
        return sum(
            seconds for who, until, seconds in self._delays if who in whose and until > since
        )

    def lost_by_schedulers(self):
        return self.delays_of(*SCHEDULERS)

    def delays_of_appliers(self):
        """A notice that was held up on its way to the guest is short by that much, for good."""
        return sum(seconds for who, _until, seconds in self._delays if str(who).startswith("plan"))
