"""The plain extractor: each value takes the option whose whole DAG is cheapest on its own."""

import heapq
from collections import defaultdict

from eqsat.extract.solve.problem import Choice, Problem


def greedy(problem: Problem) -> Choice:
    """Values are settled cheapest first, as in Dijkstra's algorithm, so no cycle can form.

    A value that only a cycle could make is left out.
    """
    options = problem.options
    choice: Choice = {}
    dags: dict[int, tuple[float, int]] = {}  # The cost, and a bit for each option in it.
    missing = [len(set(option.inputs)) for option in options]
    users = defaultdict(list)
    ready: list[tuple[float, int, int]] = []

    def offer(number: int) -> None:
        cost, bits = max((dags[x] for x in options[number].inputs), default=(0.0, 0))
        for others in (1 << number, *(dags[x][1] for x in options[number].inputs)):
            new, bits = others & ~bits, others | bits
            while new:
                cost += options[new.bit_length() - 1].cost
                new ^= 1 << new.bit_length() - 1
        heapq.heappush(ready, (cost, number, bits))

    for number, option in enumerate(options):
        for value in set(option.inputs):
            users[value].append(number)
        if not option.inputs:
            offer(number)
    while ready:
        cost, number, bits = heapq.heappop(ready)
        for value in options[number].outputs:
            if value not in choice:
                choice[value], dags[value] = number, (cost, bits)
                for user in users[value]:
                    missing[user] -= 1
                    if not missing[user] and not choice.keys() >= set(options[user].outputs):
                        offer(user)
    return choice
