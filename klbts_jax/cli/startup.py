"""JAX's settings for the command line, which unlike the library owns its process."""

import os

import platformdirs


def configure_jax() -> None:
    """Compute in 64 bits, and keep compiled code between commands."""
    import jax

    jax.config.update("jax_enable_x64", True)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("klbts_jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
