"""PRISM, JANI, DRN and explicit models, which `stormpy` parses and builds."""

import collections
import glob
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..mdp.checks import MAX_ENTRIES, Names
from ..mdp.model import MDP
from .outcomes import Listing, from_listing

SUFFIXES = (".prism", ".nm", ".pm", ".jani", ".drn", ".tra")
# A few lines can describe any number of states, so exploring them stops here.
MAX_STATES = 5_000_000
_REWARD_FILES = {
    "state_rewards": (".state.rew", ".srew"),
    "transition_rewards": (".trans.rew", ".trew"),
}


def read_storm(path: Path, parameters: dict[str, Any], **options: Any) -> MDP:
    """The model at `path`. `parameters` are its constants, `rewards` and `minimize`."""
    try:
        import stormpy
    except ImportError:
        raise InputError("this format needs stormpy: pip install 'klbts-jax[storm]'") from None
    path.stat()
    constants = dict(parameters)
    chosen, minimize = constants.pop("rewards", None), constants.pop("minimize", False)
    if minimize not in (True, False):
        raise InputError(f"minimize must be true or false, not {minimize!r}")
    if constants and path.suffix.lower() in (".drn", ".tra"):
        raise InputError(f"this format has no constants, such as {min(constants)!r}")
    if "discount" not in options:
        raise InputError("this format has no discount: give one, as in --discount 0.9")
    # Storm also prints each error that it raises.
    level = stormpy.developer.get_log_level()
    stormpy.developer.set_log_level(stormpy.developer.LogLevel.OFF)
    try:
        if path.suffix.lower() == ".tra":
            model, chosen = _explicit(stormpy, path, chosen), None
        else:
            model = _built(stormpy, path, constants)
    except InputError:
        raise
    except Exception as error:  # Storm's own exceptions arrive under several of Python's types.
        raise InputError(f"Storm cannot read it ({' '.join(str(error).split()):.300})") from None
    finally:
        stormpy.developer.set_log_level(level)
    if model.model_type.name not in ("MDP", "DTMC"):
        raise InputError(f"it is a {model.model_type.name}, and only an MDP or a DTMC can be read")
    rewards = _choose(dict(model.reward_models), chosen)
    return _from_model(model, rewards, -1 if minimize else 1, options)


def _built(stormpy: Any, path: Path, constants: dict[str, Any]) -> Any:
    if path.suffix.lower() == ".drn":
        options = stormpy.io.DirectEncodingParserOptions()
        # Storm refuses to keep the actions' names of an older file, which lacks this count.
        with path.open("rb") as file:
            options.build_choice_labeling = b"@nr_choices" in file.read(100_000)
        return stormpy.build_model_from_drn(path, options=options)
    jani = path.suffix.lower() == ".jani"
    program = stormpy.parse_jani_model(path)[0] if jani else stormpy.parse_prism_program(path)
    program = stormpy.instantiate_constants(program, constants)[0]
    if undefined := [constant.name for constant in program.constants if not constant.defined]:
        example = ",".join(f"{name}=..." for name in undefined)
        raise InputError(f"it leaves constants open: write {path.name}:{example}")
    options, limits = (
        stormpy.BuilderOptions(),
        stormpy.developer.ExplicitModelBuilderOptions[float](),
    )
    options.set_build_all_reward_models(True)
    options.set_build_state_valuations(True)
    options.set_build_choice_labels(True)
    # Otherwise a variable that leaves its range wraps around.
    options.set_add_out_of_bounds_state(True)
    limits.exploration_state_limit = MAX_STATES + 1
    description = stormpy.io.SymbolicModelDescription(program)
    make = stormpy.developer.make_explicit_model_builder[float]
    model = make(description, options, exploration_options=limits).build()
    if model.nr_states > MAX_STATES:
        raise InputError(f"it has more states than the limit of {MAX_STATES:,}")
    labels = model.labeling
    if labels.contains_label("out_of_bounds") and any(
        True for _ in labels.get_states("out_of_bounds")
    ):
        raise InputError("an update takes a variable out of its range")
    return model


def _explicit(stormpy: Any, path: Path, chosen: Any) -> Any:
    """The model in NAME.tra, NAME.lab and reward files such as NAME.srew or NAME.time.trew."""
    structures: dict[str, dict[str, Path]] = collections.defaultdict(dict)
    for file in path.parent.glob(f"{glob.escape(path.stem)}.*"):
        for kind, endings in _REWARD_FILES.items():
            for ending in filter(file.name.endswith, endings):
                structures[file.name[len(path.stem) + 1 : -len(ending)]][kind] = file
    files = _choose(structures, chosen)
    return stormpy.build_model_from_explicit(path, path.with_suffix(".lab"), **files)


def _choose(structures: dict[str, Any], chosen: Any) -> Any:
    if not structures:
        raise InputError("it has no rewards")
    if chosen is None and len(structures) == 1:
        return next(iter(structures.values()))
    name = "" if chosen is None else str(chosen)
    if name not in structures:
        raise InputError(f"choose its rewards from {sorted(structures)!s:.200}: FILE:rewards=NAME")
    return structures[name]


def _from_model(model: Any, rewards: Any, sign: int, options: dict[str, Any]) -> MDP:
    matrix, states = model.transition_matrix, model.nr_states
    if matrix.nr_entries > MAX_ENTRIES:
        raise InputError(f"it has {matrix.nr_entries:,} transitions; the limit is {MAX_ENTRIES:,}")
    firsts = np.array([matrix.get_row_group_start(state) for state in range(states)])
    owners = np.repeat(np.arange(states), np.diff(firsts, append=matrix.nr_rows))
    choice, target, probability = _entries(matrix)
    state, paid = owners[choice], np.zeros(len(choice))
    if rewards.has_state_rewards:
        paid += np.array(rewards.state_rewards)[state]
    if rewards.has_state_action_rewards:
        paid += np.array(rewards.state_action_rewards)[choice]
    if rewards.has_transition_rewards:
        from scipy import sparse

        row, column, value = _entries(rewards.transition_rewards)
        paid += sparse.csr_array((value, (row, column)), (matrix.nr_rows, states))[choice, target]

    # A state that can only stay, for nothing, is how these languages end an episode.
    terminal = np.bincount(state[(target != state) | (paid != 0)], minlength=states) == 0
    actions, labels, names = np.arange(matrix.nr_rows) - firsts[owners], None, None
    if model.has_choice_labeling() and model.choice_labeling.get_labels():
        actions, labels = _labelled(model.choice_labeling, owners, terminal)
    if model.has_state_valuations():
        valuations = map(model.state_valuations.to_string, range(states))
        texts = (" ".join(text.strip("[]").split()) for text in valuations)
        names = tuple(text.replace("!_OutOfBoundsBit & ", "") for text in texts)
        names = names if len(set(names)) == states and all(names) else None
    rows = Listing(state, actions[choice], target, probability, sign * paid + 0.0, terminal[target])
    shape = states, int(actions.max()) + 1
    if initial := list(model.initial_states):
        options = {"start": np.bincount(initial, minlength=states)} | options
    return from_listing(rows, shape, Names(names, labels or None), None, terminal, **options)


def _entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values of a sparse matrix."""
    entries = ((i, x.column, x.value) for i in range(matrix.nr_rows) for x in matrix.get_row(i))
    table = np.fromiter(entries, [("row", int), ("column", int), ("value", float)])
    return table["row"], table["column"], table["value"]


def _labelled(labeling: Any, owners: Any, terminal: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each choice's action, and the actions' names. A label's second use in a state adds #2."""
    codes: dict[str, int] = {}
    uses: collections.Counter[str] = collections.Counter()
    actions = np.zeros_like(owners)
    for choice in np.flatnonzero(~terminal[owners]).tolist():
        if owners[choice] != owners[choice - 1]:
            uses.clear()
        label = "+".join(sorted(labeling.get_labels_of_choice(choice)))
        uses[label] += 1
        name = label if label and uses[label] == 1 else f"{label}#{uses[label]}"
        actions[choice] = codes.setdefault(name, len(codes))
    return actions, tuple(codes)
