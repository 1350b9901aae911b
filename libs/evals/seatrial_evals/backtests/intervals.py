"""The 95% interval of a mean over requests, of which those of one user are not independent."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from seatrial_common.contract.backtests import Estimate
from seatrial_common.contract.statistics import Z


def mean_over_users(scores: Iterable[tuple[Hashable, float]], least: float, most: float) -> Estimate:
    """Estimate the mean of scores between two limits, each given with its user. There must be at least one.

    This is Wilson's interval, extended to groups. The variance is that between users (the CR2 estimator). Each end
    also allows for users at that limit whom the sample has missed, so that a few who all agree prove little.
    """
    users = defaultdict[Hashable, list[float]](list)
    for user, score in scores:
        users[user].append(score)
    sizes = [len(each) for each in users.values()]
    count = sum(sizes)
    mean = sum(map(sum, users.values())) / count
    squares = ((sum(each) - len(each) * mean) ** 2 / (1 - len(each) / count) for each in users.values())
    variance = sum(squares) / count**2 if len(users) > 1 else 0
    effective = effective_users(sizes)

    def reach(room: float) -> float:
        """Solve w² = Z² (room - w) (variance / room + w / effective) for the distance w to one end."""
        if room <= 0:
            return 0
        a, b = 1 + Z**2 / effective, Z**2 * (room / effective - variance / room)
        return (b + math.sqrt(b**2 + 4 * a * Z**2 * variance)) / (2 * a)

    return Estimate(value=mean, interval=(mean - reach(mean - least), mean + reach(most - mean)))


def effective_users(sizes: Sequence[int]) -> float:
    """Return the number of equally busy users who would tell as much as users with these numbers of requests.

    This is Kish's formula. The busiest 2% count as the next busiest, or one bot would rule out every verdict.
    """
    cap = sorted(sizes, reverse=True)[len(sizes) // 50]
    capped = [min(size, cap) for size in sizes]
    return sum(capped) ** 2 / sum(size**2 for size in capped)
