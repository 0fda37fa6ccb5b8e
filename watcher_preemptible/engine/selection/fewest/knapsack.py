"""The cheapest way to gain enough, with at most one option from each host."""

import numpy as np


def cheapest(hosts: np.ndarray, gains: np.ndarray, costs: np.ndarray, wanted: int) -> list[int]:
    """Return the chosen options, or none if they cannot suffice. A host's options are adjacent."""
    least = np.full(wanted + 1, np.inf)
    """The least cost of gaining at least each amount."""
    least[0] = 0
    options = list(zip(hosts.tolist(), gains.tolist(), costs.tolist(), strict=True))
    improved = []
    # The padding stands for amounts below zero, which cost nothing.
    without_host = np.zeros(2 * wanted + 1)
    last_host = None
    for host, gain, cost in options:
        if host != last_host:
            without_host[wanted:], last_host = least, host
        offer = without_host[wanted - gain : 2 * wanted + 1 - gain] + cost
        improved.append(np.packbits(offer < least).tobytes())
        np.minimum(least, offer, out=least)

    chosen = []
    last_host = None
    for index in reversed(range(len(options))):
        host, gain, _cost = options[index]
        if wanted > 0 and host != last_host and improved[index][wanted // 8] & 128 >> wanted % 8:
            chosen.append(index)
            wanted, last_host = wanted - gain, host
    return chosen
