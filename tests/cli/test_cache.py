"""The compiled code that commands keep."""

import os
import subprocess
import sys

import klbts_jax as kb

PROGRAM = """
import sys
import jax
from klbts_jax.cli import startup

startup.CACHE_BYTES = int(sys.argv[1])
startup.configure_jax()
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
for power in sys.argv[2:]:
    assert float(jax.jit(lambda x: x ** int(power))(2.0)) == 2 ** int(power)
print(events.count("/jax/compilation_cache/cache_hits"))
"""


def test_the_cache_heals_and_keeps_to_its_limit(tmp_path):
    environment = {k: v for k, v in os.environ.items() if "COMPILATION_CACHE" not in k}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    environment["PYTHONPATH"] = os.path.dirname(kb.__path__[0])

    def hits(limit, *powers):
        command = [sys.executable, "-c", PROGRAM, *map(str, (limit, *powers))]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        assert "cache" not in done.stderr
        return int(done.stdout)

    assert hits(10**6, 2) == 0
    (entry,) = tmp_path.rglob("*-cache")
    limit = int(3.5 * entry.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:100])
    assert hits(limit, 2) == 0
    # The first release recorded no times of use.
    next(tmp_path.rglob("*-atime")).unlink()
    assert hits(limit, *range(2, 9)) == 1
    sizes = [entry.stat().st_size for entry in tmp_path.rglob("*-cache")]
    assert limit / 2 < sum(sizes) <= limit
    assert not entry.exists()
