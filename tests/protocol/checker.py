"""The invariants, judged by what Nova was told and held. It shares no logic with the product."""

import itertools
import math
from collections import Counter

from tests.protocol.boot_checker import BootChecker
from tests.protocol.excuses import Excuses
from tests.protocol.loop import current
from tests.protocol.notice_checker import NoticeChecker
from tests.protocol.owner_checker import OwnerChecker
from tests.protocol.reservation_checker import ReservationChecker
from tests.protocol.world import BOB, HOST_VCPUS, MIN_AGE, READY_KEY, US

# The manual's promise: a plan's actions share one verification for this long.
_SHARED_SECONDS = 10
# And a silent host is waited for this long.
_GRACE_SECONDS = 300


class Checker:
    def __init__(self, watcher, scheduler, scenario):
        self._watcher, self._world, self._scenario = watcher, watcher.world, scenario
        self._scheduler = scheduler
        self.violations = []
        self.excuses = Excuses(watcher.loop)
        self.excluded_at = None
        self._pause = None
        self._promised = set()
        self._states = []
        self._last_read, self._read_at = {}, {}
        self._evictions = []
        #: How many victims of some kinds it has judged.
        self.counts = Counter()
        self.owners = OwnerChecker(watcher, scenario)
        self._reservations = ReservationChecker(watcher, scenario, self.owners, self._states)
        self._boots = BootChecker(
            watcher, scheduler, scenario, self._states, self.violations, self._reservations
        )
        self._notices = NoticeChecker(watcher, scenario, self.excuses)
        self._world.on_change = self.remember
        self._world.on_order = self._judge
        self.remember()

    @property
    def delays(self):
        """How long the plan that is giving an order has lately been held up."""
        return self.excuses.delays_of(current().action["input_parameters"]["plan_id"])

    def reading(self, plan_id):
        """A plan begins to read the cloud, and so has no excuse for anything older."""
        self._last_read[plan_id] = len(self._states) - 1
        self._read_at[plan_id] = self._world.loop.time

    def paused(self, stoppage, undisturbed):
        """The command has returned, and has said whom it saved."""
        self._pause = self._watcher.marker, {each.id for each in stoppage.past_saving}
        self._promised |= {each.id for each in stoppage.spared}
        for record in stoppage.spared if undisturbed and self._watcher.marker else ():
            guest = self._world.guests.get(record.server_id)
            if guest and _shows_notice(guest):
                self.violations.append(f"a notice outlasts the pause on {guest.id}")

    def leftovers(self):
        yield from self._notices.leftovers()
        for guest in self._world.guests.values():
            if _shows_notice(guest):
                yield f"a notice is left on {guest.id}"
            stops = [author for verb, _at, author in guest.orders if verb == "stop"]
            # Nova starts none whose owner's shelve has frozen.
            if guest.status == "SHUTOFF" and stops[-1] == US and guest.task != "shelving":
                yield f"a stopped guest is left: {guest.id}"
            deleters = [author for verb, _at, author in guest.orders if verb == "delete"]
            if guest.status == "ERROR" and deleters[-1:] == [US] and not guest.delete_fails:
                yield f"a delete is left half done: {guest.id}"
            if guest.snapshot_owner == US:
                yield f"a snapshot is left in our project: {guest.id}"

    def judge_start(self, reserved):
        self.violations += self._reservations.judge_start(reserved)

    def judge_end(self, audit, boots):
        self.violations += self._reservations.early_plans()
        self.violations += [*self.leftovers(), *self._notices.wrong_records()]
        audit = None if audit and "ended_at" in audit else audit
        if audit and audit["state"] != "ONGOING":
            self.violations.append(f"silent stop: the audit is {audit['state']}")
        elif audit and not audit["status_message"]:
            # Without the silent hosts, too: their loss can raise the share that is free.
            ways = ((), self._world.silent)
            if all(self._is_short(self._states[-1], (), without) for without in ways):
                self.violations.append("silent stop: the target is missed, and nothing says so")
        for guest in boots:
            if guest.id not in {*self._scheduler.answers, *self._scheduler.lost_at}:
                self.violations.append(f"silent stop: boot {guest.id} got no answer")

    def remember(self):
        guests = self._world.guests.values()
        staying = [(g.id, g.claim, g.cpus) for g in guests if g.claim and not g.leaving]
        staying += [(m.id, m.source, m.guest.cpus) for m in self._world.migrations if m.source]
        waiting = {g.id: g for g in guests if g.task == "scheduling" and not g.claim}
        self._states.append((self._world.loop.time, staying, waiting))
        self._notices.remember()

    def _judge(self, verb, guest):
        row = current().action
        if verb == "unshelve":
            shelve = [each for each in guest.orders if each[0] == "shelve"][-1]
            if shelve[2] != US and not self._notices.was_under_notice(guest, shelve):
                self.violations.append(f"wrong: {guest.id} was shelved by its owner")
        elif verb == "start":
            if self._notices.wrong_start(guest):
                self.violations.append(f"wrong: {guest.id} was not off for our sake")
        elif verb == "live_migrate":
            found = [
                f"wrong move: {why}" for why in self._wrong_moves(guest, row["input_parameters"])
            ]
            self.violations += [f"{each} ({guest.id})" for each in found]
        elif verb == "force_delete" and guest.status == "ERROR" and guest.events.get("delete"):
            pass  # It finishes a delete that broke off.
        elif (
            verb == "shelve" and guest.status == "ACTIVE" and not guest.powered and not guest.image
        ):
            pass  # And this a shelve.
        elif verb in ("stop", "force_delete", "shelve"):
            inputs = row["input_parameters"]
            own = (theirs["action_id"] for *_, theirs in self._evictions)
            if (
                verb == "force_delete"
                and guest.host in self._world.silent
                and inputs["action_id"] in own
            ):
                return  # Told again, Nova does without the host.
            found = [f"wrong victim: {why}" for why in self._wrongs(verb, guest, inputs)]
            if any(other is guest and not other.snapshot_fails for other, *_ in self._under_way()):
                found.append("doubled victim")
            found += [f"needless victim: {why}" for why in self._why_needless(inputs)]
            if self.owners.has_a_stand_in(guest):
                found.append("out of order: a guest's server would have served")
            if self._notices.kept_waiting(inputs["plan_id"]):
                found.append("a notice has outlasted its ready victims")
            self.violations += [f"{each} ({verb} of {guest.id})" for each in found]
            if verb != "stop":
                self.counts["victims of reservations"] += "reservation" in inputs
                self.counts["victims on owned hosts"] += bool(self._world.owners_of(guest.host))
                self._evictions.append((guest, len(self._states), _place(inputs), inputs))

    def _wrong_moves(self, guest, inputs):
        rack = self._scenario.rack
        if not guest.flavor.name.startswith("move."):
            yield "its flavor does not allow it"
        if rack and "host-0" in (guest.host, inputs["destination"]):
            yield "it leaves its pool"
        if inputs["destination"] in self._world.filtered and inputs["cause"] == "request":
            yield "Nova's filters refuse its destination"
        if any(m.guest is guest and m.status == "completed" for m in self._world.migrations):
            yield "it was moved lately"
        yield from self._called_off("live_migrate", inputs)
        known_by = self._world.loop.time - _SHARED_SECONDS - self.delays
        yield from self._against_its_pools(guest, None, known_by)
        if self.owners.trespasses(guest, inputs, known_by):
            yield "its host is another project's"
        # A move harms nobody, so it does not wait for a silent host.
        for why in self._why_needless(inputs, without=self._world.silent):
            yield f"it is needless: {why}"

    def _under_way(self):
        return [each for each in self._evictions if each[0].leaving]

    def _slow_hosts(self, inputs):
        """Return the hosts that a request need not count on, if this is its one turn."""
        # The manual lets it do so once its victim has taken this long to go.
        slow_seconds, delays = self._scenario.time_limit / 4, self.excuses.lost_by_schedulers()
        late = self._world.loop.time - slow_seconds + delays
        slow = {
            (theirs["plan_id"], theirs["host"])
            for guest, index, _place, theirs in self._evictions
            if theirs.get("request_servers") == inputs["request_servers"]
            if theirs["plan_id"] != inputs["plan_id"] and self._states[index - 1][0] <= late
            if guest.leaving
            or guest.updated + 1 + delays >= self._states[index - 1][0] + slow_seconds
        }
        # Nor on those where another request's victims are slow: that room is not its own either.
        others = (each for each in self._under_way() if self._states[each[1] - 1][0] <= late)
        theirs = {guest.host for guest, *_ in others}
        # One host can have taken two plans, if the applier skipped a victim of the first.
        plans, hosts = {plan for plan, _ in slow}, {host for _, host in slow}
        return hosts | theirs if 1 in (len(plans), len(hosts)) else set()

    def _wrongs(self, verb, guest, inputs):
        now, kind = self._world.loop.time, guest.flavor.name.split(".")[0]
        known_by = now - _SHARED_SECONDS - self.delays
        if guest.locked_by == "admin":
            yield "an admin has locked it"
        if kind in ("ondemand", "numa"):
            yield "it is on-demand"
        moves = (each for each in self._world.migrations if each.guest is guest)
        if guest.task == "migrating" or any(each.source for each in moves):
            yield "its move is half done"
        rack = self._scenario.rack if guest.host == "host-0" else None
        if (kind == "shelve" or rack == "shelves") != (verb == "shelve"):
            yield "that is not its policy"
        yield from self._called_off(verb, inputs)
        yield from self._against_its_pools(guest, rack, known_by)
        if self.owners.trespasses(guest, inputs, known_by):
            yield "its host is another project's"
        resumed = [at for v, at, author in guest.orders if v == "unshelve" and author == US]
        # Nova has no delete that depends on the status, so a restore can come just too late.
        restored = any(v == "restore" and at >= now - self.delays for v, at, _ in guest.orders)
        discarded = guest.status == "SOFT_DELETED" or restored
        if now - max([guest.created, *resumed]) < MIN_AGE and not discarded:
            yield "it is too young"
        if self._watcher.plans[inputs["plan_id"]].get("cancelled_at", now) < known_by:
            yield "its plan was cancelled"
        # Since the last withdrawal, which has told its guest that it stays.
        sent = []
        for event, server_id, at in self._watcher.notifications:
            if server_id == guest.id:
                sent = [*sent, at] if event == "preemptible.notice" else []
        served = sent and sent[0] + self._scenario.notice <= now + self.excuses.delays_of_appliers()
        served = served or (sent and self._notices.has_ended_it(guest, inputs["plan_id"]))
        if self._scenario.notice and not (served or discarded):
            yield "it did not get its notice"

    def _called_off(self, verb, inputs):
        marker, past_saving = self._pause or (None, ())
        if marker and marker is self._watcher.marker and inputs["action_id"] not in past_saving:
            # A guest whose stop was on its way is started again.
            if not (verb == "stop" and self.delays):
                yield "preemption is paused"
        elif inputs["action_id"] in self._promised and verb != "stop":
            yield "a pause has spared it"
        ended_at = self._watcher.audits[inputs["audit_id"]].get("ended_at", math.inf)
        if ended_at < self._world.loop.time - self.delays:
            yield "its audit was called off"
        lost_at = self._scheduler.lost_at.get(inputs.get("request_servers", [None])[0], math.inf)
        if lost_at + 15 < self._world.loop.time - self.delays:
            yield "its boot's scheduler has been dead for longer than a lease"

    def _against_its_pools(self, guest, rack, known_by):
        pools = [
            a for a in self._watcher.audits.values() if a.record.continuous and not a["resumes"]
        ]
        whole = next(each for each in pools if each["name"] == "cloud")
        governing = next(each for each in pools if each["name"] == "rack") if rack else whole
        if governing.get("ended_at", math.inf) < known_by:
            yield f"its pool is {governing['state'].lower()}"
        young = rack == "waits a day" and guest.status != "SOFT_DELETED"
        if young or rack == "watches" or (rack == "excludes" and guest.project == BOB):
            yield f"its pool {rack}"
        excluded = self.excluded_at is not None and self.excluded_at < known_by
        if excluded and guest.project == BOB:
            yield "a pool excludes it"

    def _why_needless(self, inputs, without=()):
        """Yield why it could have stayed, at every moment that its plan can be excused for."""
        oldest = self._world.loop.time - _SHARED_SECONDS - self.delays
        first = self._last_read.get(inputs["plan_id"], 0)
        while first + 1 < len(self._states) and self._states[first + 1][0] < oldest:
            first += 1
        # Plans are in one order, and each answers for those before it.
        going = {
            other.id
            for other, index, place, _inputs in self._evictions
            if index >= first and place <= _place(inputs) and (other.leaving or not other.claim)
        }
        states = self._states[first:]
        if "reservation" in inputs:
            yield from self._reservations.wrongs(inputs, states, going)
        elif inputs["cause"] == "headroom":
            ways = itertools.product(states, ((), self._given_up()))
            if not any(self._is_short(state, going, hosts) for state, hosts in ways):
                yield "enough is free"
        elif not self._boot_lacks_room(inputs, states, going, without):
            yield "its boot has room"

    def _boot_lacks_room(self, inputs, states, going, without):
        # The verification reads only the plan's hosts. Of others, it knows what a scheduler found.
        read_at = max(
            self._read_at.get(inputs["plan_id"], 0), self._world.loop.time - _SHARED_SECONDS
        )
        looked_at = read_at - self.delays - self.excuses.lost_by_schedulers()
        closed = {*self._slow_hosts(inputs), *self._given_up(), *without}
        return self._boots.lacks_room(inputs, states, looked_at, going, closed)

    def _given_up(self):
        """Return the hosts that have been silent for too long to be counted on."""
        lately = self._world.loop.time - _GRACE_SECONDS
        return {host for host, heard in self._world.silent.items() if heard and heard <= lately}

    def _free(self, state, going):
        free = dict.fromkeys(self._world.generations, HOST_VCPUS)
        for server_id, host, cpus in state[1]:
            if server_id not in going:
                free[host] -= sum(cpus)
        return free

    def _is_short(self, state, going, without=()):
        free = [n for host, n in self._free(state, going).items() if host not in without]
        return sum(free) * 100 < self._scenario.percentage * HOST_VCPUS * len(free)


def _shows_notice(guest):
    """The third key is its tenant's."""
    return bool(guest.metadata.keys() - {READY_KEY}) and guest.status in ("ACTIVE", "SHUTOFF")


def _place(inputs):
    return inputs["started_at"].rstrip("Z"), inputs["plan_id"]
