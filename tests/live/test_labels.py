"""States and actions of any hashable type."""

import dataclasses
import enum
from typing import NamedTuple

import numpy as np
import pytest

import klbts_jax as kb
from klbts_jax.live.labels import spelling

from .simulators import BEST, SHAPE, numpy_simulator, serve

GOAL = {"discount": 0.8, "delta": 0.1}
Move = enum.Enum("Move", ["LEFT", "RIGHT"])


class Cell(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass(frozen=True)
class Shelf:
    items: frozenset


class Plain:
    def __init__(self, number):
        self.number = number


LITERAL = [([(3, 0), (0, "a")], [0, 1]), ([1, "1"], [None, 2.5]), ([1, 0], [1, 0])]
OWN = [
    ([Cell(0, 1), Cell(1, 0)], list(Move)),
    ([Shelf(frozenset("ab")), Shelf(frozenset())], [Plain(0), Plain(1)]),
]


def labelled(states, actions):
    inner = numpy_simulator()

    def simulator(here, taken):
        rewards, after = inner(
            *(
                np.array([labels.index(x) for x in given])
                for labels, given in ((states, here), (actions, taken))
            )
        )
        return rewards, [states[i] for i in after]

    return simulator


@pytest.mark.parametrize(("states", "actions"), LITERAL + OWN)
def test_labels_change_nothing_but_the_names(states, actions, tmp_path):
    spaces = {"states": states, "actions": actions}
    job = serve(kb.Identifier(**GOAL, **spaces), labelled(states, actions), batches=2)
    job.save(path := tmp_path / "job.npz")
    if (states, actions) in OWN:
        with pytest.raises(kb.InputError, match="pass them as `states`"):
            kb.Identifier.load(path)
    loaded = kb.Identifier.load(path, **spaces if (states, actions) in OWN else {})
    plain = serve(kb.Identifier(**SHAPE), numpy_simulator(), batches=2)
    np.testing.assert_array_equal(loaded.result().visits, plain.result().visits)

    found = kb.identify(labelled(states, actions), job=loaded).actions
    assert found == {state: actions[best] for state, best in zip(states, BEST, strict=True)}
    assert [*map(type, found), *map(type, found.values())] == [
        *map(type, states),
        *(type(actions[best]) for best in BEST),
    ]
    with pytest.raises(kb.InputError, match="another states"):
        kb.Identifier(**GOAL, states=states[::-1], actions=actions).restore(path)


def test_one_sample_at_a_time():
    inner, states = numpy_simulator(), [(3, 0), (3, 1)]

    def step(state, action):
        assert type(state) is tuple
        assert type(action) is int
        reward, after = inner(state[1], action)
        return reward, np.array([3, after])

    spaces = {"states": np.array(states), "actions": np.arange(2)}
    result = kb.identify(step, kind="single", **spaces, **GOAL)
    assert result.actions == dict(zip(states, BEST, strict=True))
    assert type(result.actions[3, 0]) is int
    result.job.tell((3, 0), 1, 0.5, (3, 1))
    assert result.job.samples == result.samples + 1
    with pytest.raises(kb.InputError, match=r"state \(3, 0\), action 1: the reward 2"):
        result.job.tell((3, 0), 1, 2, (3, 1))
    with pytest.raises(kb.SimulatorError, match=r"\(4, 0\) is not one of the states"):
        kb.identify(lambda *_: (0, (4, 0)), kind="single", **spaces, **GOAL)


@pytest.mark.parametrize(
    ("states", "start", "weights"),
    [
        ([(1, 0), (0, 1)], (0, 1), [0, 1]),
        ([(1, 0), (0, 1)], [0.25, 0.75], [0.25, 0.75]),
        ([1, 0], 0, [0, 1]),
        ([1, 0], {1: 3, 0: 1}, [0.75, 0.25]),
    ],
)
def test_the_start_is_a_label(states, start, weights):
    job = kb.Identifier(states=states, num_actions=2, start=start, algorithm="klbts", **GOAL)
    assert job.setting.problem.start.tolist() == weights


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"states": {1, 2}}, "order"),
        ({"states": [1, 1.0]}, "once"),
        ({"states": [{}, 1]}, "hashable"),
        ({"states": "ab"}, "list"),
        ({"states": [1, 2], "num_states": 3}, "lists 2"),
        ({"states": [1, 2], "start": 0}, "not one of the states"),
        ({"states": [1, 2], "kind": "jax"}, "indices"),
    ],
)
def test_bad_labels(given, cause):
    with pytest.raises(kb.InputError, match=cause):
        kb.identify(print, num_actions=2, **GOAL, **given)


def test_spellings_hold_no_address_or_order_of_hashes():
    assert spelling(Plain(3)) == "Plain(dict(('number', 3)))"
    assert spelling(Shelf(frozenset("ba"))) == "Shelf(frozenset('a', 'b'))"
    assert spelling((np.int64(1),)) == "(1,)"
