"""JAX: the same source with `np` bound to `jax.numpy`, on arguments that are already resident."""

import jax
import jax.numpy as jnp
from jax.scipy.special import erf

from benchmarks.engines import Engine, Ports, rebind

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_enable_compilation_cache", False)
# Every call is waited for, so handing it to another thread would only add to its time.
jax.config.update("jax_cpu_enable_async_dispatch", False)

port = Ports()


@port
def heat_step(u, alpha):
    laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    return u + alpha * jnp.pad(laplacian, 1)


def compile_function(function):
    jitted = jax.jit(rebind(port.choose(function), np=jnp, erf=erf))

    def call(*arguments):
        result = jitted(*arguments)
        # The outputs of one call are ready together, and the method is quicker than jax.block_until_ready.
        (result[0] if type(result) is tuple else result).block_until_ready()
        return result

    return call


ENGINE = Engine(compile_function, place=lambda argument: jax.device_put(argument).block_until_ready())
