"""Random small clouds, and the rules worked out by trying everything. Uses none of the engine."""

import itertools
from collections import Counter
from fractions import Fraction

from tests.unit.engine.clouds import HOUR, ago, flavor, host, provider, snapshot, spot, vm

_DEFECTS = [
    {"created": ago(HOUR - 1)},
    {"protected": "excluded"},
    {"status": "VERIFY_RESIZE"},
    {"task_state": "migrating"},
]


class Puzzle:
    """A cloud with targets. Set ``percentages`` or ``request`` to get that kind of target."""

    def __init__(self, random, percentages, request, hosts=3, servers=3):
        self._random = random
        self.capacity, self.holds, self.cpu_time = {}, {}, {}
        self.host_of, self.level, self.created = {}, {}, {}
        self.eligible = []
        self._levels = random.choice([1, 1, 3])
        self._quotas = random.random() < 0.3
        self.reach = {f"h{n}": [f"h{n}"] for n in range(random.randint(1, hosts))}
        parts = self._providers()
        self.counted = [name for name in self.reach if name == "h0" or random.random() < 0.9]
        on_hosts = {
            name: [self._server(name) for _ in range(random.randint(servers // 2, servers))]
            for name in self.reach
        }
        for name in self.reach:
            self._add_inventory(name, "VCPU", 3)
            self._add_inventory(name, "MEMORY_MB", 2000)
            if "pool" not in self.reach[name]:
                self._add_inventory(name, "DISK_GB", 20)
        for name, members, resource_class in parts:
            self._add_inventory(name, resource_class, 1 if len(members) == 1 else 60)
        self.eligible = [each for each in self.eligible if self.host_of[each] in self.counted]
        self.eligible.sort(key=lambda each: (self.level[each], self.created[each], each))
        self.percentages, self.demand, self.parameters = {}, {}, {}
        if percentages:
            self._add_percentages()
        if request:
            self._add_request(bool(parts and parts[0][2] == "VGPU"))
        self.document = snapshot(
            *(
                host(name, *on_hosts[name], enabled=name in self.counted, **self._totals(name))
                for name in self.reach
            ),
            *(provider(name, *members, **self._totals(name)) for name, members, _class in parts),
        )

    def _providers(self):
        random, parts = self._random, []
        if random.random() < 0.4:
            for name in self.reach:
                parts += [(f"{name}-card{n}", [name], "VGPU") for n in range(random.randint(0, 2))]
        if len(self.reach) > 1 and random.random() < 0.4:
            members = random.sample(sorted(self.reach), random.randint(2, len(self.reach)))
            parts.append(("pool", members, "DISK_GB"))
        for name, members, _class in parts:
            for member in members:
                self.reach[member].append(name)
        return parts

    def _server(self, name):
        random = self._random
        id_ = f"s{len(self.holds)}"
        vcpus, ram = random.choice([1, 1, 2, 3, 5]), random.choice([1024, 2048, 3000])
        held = {(name, "VCPU"): vcpus, (name, "MEMORY_MB"): ram}
        held["pool" if "pool" in self.reach[name] else name, "DISK_GB"] = random.choice([10, 30])
        if (
            cards := [each for each in self.reach[name] if "card" in each]
        ) and random.random() < 0.7:
            held[random.choice(cards), "VGPU"] = random.randint(1, 2)
        quota = random.choice([10_000, 20_000, 30_000]) if self._quotas else 30_000
        specs = {"quota:cpu_quota": str(quota), "quota:cpu_period": "30000"}
        self.holds[id_], self.host_of[id_] = held, name
        self.cpu_time[id_] = Fraction(vcpus * quota, 30_000)
        self.level[id_] = random.randrange(self._levels)
        self.created[id_] = ago(random.randint(1, 9) * HOUR)
        keys = {"created": self.created[id_], "allocations": {}}
        for (holder, resource_class), amount in held.items():
            keys["allocations"].setdefault(holder, {})[resource_class] = amount
        if (luck := random.random()) < 0.1:
            return vm(id_, flavor(vcpus, ram, specs=specs), **keys)
        if luck < 0.2:
            keys.update(random.choice(_DEFECTS))
        else:
            self.eligible.append(id_)
        return vm(id_, spot(vcpus, ram, specs=specs, preempt_priority=self.level[id_]), **keys)

    def _add_inventory(self, name, resource_class, spare):
        used = sum(held.get((name, resource_class), 0) for held in self.holds.values())
        # Now and then an inventory is overdrawn.
        extra = self._random.choice([0, 0, spare // 2, spare, spare, -spare // 3])
        self.capacity[name, resource_class] = max(1, used + extra)

    def _totals(self, name):
        return {key: total for (owner, key), total in self.capacity.items() if owner == name}

    def _add_percentages(self):
        names = {
            "VCPU": "cpu_free_percentage",
            "MEMORY_MB": "ram_free_percentage",
            "DISK_GB": "disk_free_percentage",
            "CPU_TIME": "cpu_time_free_percentage",
        }
        for resource_class in self._random.sample(sorted(names), self._random.randint(1, 3)):
            share = self._random.choice([10, 20, 25, 33.3, 40, 50, 90])
            self.percentages[resource_class] = Fraction(str(share))
            self.parameters[names[resource_class]] = share

    def _add_request(self, has_cards):
        random = self._random
        self.demand = {"VCPU": random.randint(1, 5), "MEMORY_MB": random.choice([512, 2048, 3000])}
        if random.random() < 0.6:
            self.demand["DISK_GB"] = random.choice([10, 25, 40])
        if has_cards:
            self.demand["VGPU"] = random.randint(1, 2)
        self.parameters.update(request_resources=self.demand, request_count=random.randint(1, 3))
        rules = [{}, {}, {}, {"request_max_per_host": 1}, {"request_same_host": True}]
        self.parameters.update(random.choice(rules))

    def _free(self, gone):
        free = Counter(self.capacity)
        for id_, held in self.holds.items():
            if id_ not in gone:
                free.subtract(held)
        return free

    def _share(self, resource_class, gone):
        """Return the capacity of a class, and what is free of it."""
        if resource_class == "CPU_TIME":
            cores = sum(self.capacity[name, "VCPU"] for name in self.counted)
            staying = [i for i in self.holds if i not in gone and self.host_of[i] in self.counted]
            return cores, cores - sum(self.cpu_time[each] for each in staying)
        keys = {(each, resource_class) for name in self.counted for each in self.reach[name]}
        free = self._free(gone)
        return sum(self.capacity.get(key, 0) for key in keys), sum(free[key] for key in keys)

    def _fits(self, free, hosts, count):
        """Try every way to place ``count`` servers on ``hosts``, which has one entry a server."""
        if not count:
            return True
        for index, name in enumerate(hosts):
            if name in hosts[:index]:
                continue
            options = [
                [
                    (each, resource_class)
                    for each in self.reach[name]
                    if free[each, resource_class] >= amount
                ]
                for resource_class, amount in self.demand.items()
            ]
            for keys in itertools.product(*options):
                left = free.copy()
                left.subtract({key: self.demand[key[1]] for key in keys})
                if self._fits(left, hosts[index + 1 :], count - 1):
                    return True
        return False

    def request_fits(self, gone):
        if not self.demand:
            return True
        count = self.parameters["request_count"]
        if "request_same_host" in self.parameters:
            return any(self._fits(self._free(gone), [name] * count, count) for name in self.counted)
        each = self.parameters.get("request_max_per_host", count)
        return self._fits(self._free(gone), sorted(self.counted * each), count)

    def satisfied(self, gone):
        shares = {name: self._share(name, gone) for name in self.percentages}
        return self.request_fits(gone) and all(
            free * 100 >= self.percentages[name] * total for name, (total, free) in shares.items()
        )

    def enough(self, gone):
        """Say whether the targets hold, as far as they are within reach."""
        for name, percentage in self.percentages.items():
            total, free = self._share(name, gone)
            if free * 100 < percentage * total and free < self._share(name, self.eligible)[1]:
                return False
        return self.request_fits(gone) or not self.request_fits(self.eligible)

    def walk(self):
        ends = range(len(self.eligible) + 1)
        taken = self.eligible[: next(end for end in ends if self.enough(self.eligible[:end]))]
        for id_ in taken[::-1]:
            if self.enough(rest := [each for each in taken if each != id_]):
                taken = rest
        return taken

    def levels_of(self, ids):
        return tuple(sorted((self.level[each] for each in ids), reverse=True))

    def lowest_levels(self):
        pools = ([i for i in self.eligible if self.level[i] <= top] for top in range(self._levels))
        return next(filter(self.enough, pools), [])

    def fewest(self):
        allowed = self.lowest_levels()
        return next(
            size
            for size in range(len(allowed) + 1)
            if any(map(self.enough, itertools.combinations(allowed, size)))
        )
