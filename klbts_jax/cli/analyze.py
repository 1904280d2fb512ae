"""`klbts analyze`: an instance's solution and bounds."""

from typing import Any

import click

from .instance import instance_options, read_instance
from .output import json_option, print_json, print_table
from .startup import configure_jax


@click.command()
@click.argument("instance")
@instance_options
@json_option
def analyze(instance: str, as_json: bool, **reading: Any) -> None:
    """Solve INSTANCE and bound the samples that it needs."""
    from ..bounds.explicit import upper_bound
    from ..mdp.solution import solve

    configure_jax()
    mdp = read_instance(instance, **reading)
    solution, bound = solve(mdp), float(upper_bound(mdp))
    policy = [mdp.action_labels[action] for action in solution.policy.tolist()]
    if as_json:
        return print_json({"policy": policy, "values": solution.values, "upper_bound": bound})
    rows = zip(mdp.state_labels, policy, solution.values.tolist(), strict=True)
    print_table("Optimal policy", rows, ("state", "action", "value"))
    print_table("Bounds", [("U(φ)", bound)])
