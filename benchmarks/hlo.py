"""Read a GPU's launches and its waits for the host from the text of a compiled XLA program."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

# Operations that only name memory. Every other one is counted as a launch.
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "add-dependency"}


class Operation(NamedTuple):
    kind: str
    calls: list[str]
    """A loop's body, a conditional's branches, or a fusion's code."""
    turns: int | None
    """Of a loop, if they are known."""


class Cost(NamedTuple):
    launches: float
    waits: float


Program = dict[str, list[Operation]]


def parse(text: str) -> Program:
    """Each computation's operations."""
    program: Program = {}
    for name, body in re.findall(r"^(?:ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL):
        program[name] = []
        for kind, rest in re.findall(r"^ +(?:ROOT )?%\S+ = .*? ([a-z][a-z-]*)\((.*)", body, re.MULTILINE):
            called = re.findall(r"\b(?:body|calls|to_apply|\w+_computations?)=(\{.*?\}|\S+)", rest)
            turns = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
            calls = re.findall(r"%[\w.-]+", " ".join(called))
            program[name].append(Operation(kind, calls, int(turns[1]) if turns else None))
    return program


def cost(program: Program, name: str) -> Cost:
    """Of one pass. A loop of unknown length counts as one turn, and a conditional as its dearest branch."""
    launches, waits = 0.0, 0.0
    for kind, calls, turns in program[name]:
        if kind in ("while", "conditional", "call"):
            inner = max(cost(program, called) for called in calls)
            launches += (turns or 1) * inner.launches
            waits += (turns or 1) * inner.waits + (kind != "call" and turns is None)
        else:
            launches += kind not in FREE
    return Cost(launches, waits)


def open_loops(program: Program) -> list[Operation]:
    """The loops of unknown length."""
    return [x for operations in program.values() for x in operations if x.kind == "while" and x.turns is None]


def nested_loops(program: Program) -> Iterator[tuple[str, Operation]]:
    """Each loop that lies right in the body of a loop of unknown length, with the name of that body."""
    for _, (body, *_), _ in open_loops(program):
        yield from ((body, inner) for inner in program[body] if inner.kind == "while")


def arithmetic(program: Program, name: str) -> Counter:
    """The launches that multiply, each as the sums and products that it fuses. These decide the rounding."""
    found: Counter = Counter()
    for kind, calls, _ in program[name]:
        if kind == "while":
            found += arithmetic(program, calls[0])
        elif kind == "fusion":
            kinds = [inner.kind for inner in program[calls[0]]]
            if "multiply" in kinds or "dot" in kinds:
                found[tuple(map(kinds.count, ("multiply", "add", "subtract", "reduce", "dot")))] += 1
    return found
