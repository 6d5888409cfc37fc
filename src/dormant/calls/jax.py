"""Lists JAX's calls. Whatever makes an array or asks about devices starts its backend."""

import os
import sys

from ..events.effects import INITIALISE, NOTHING
from .call import Call, Switch, rows

# Set to "cpu", this keeps JAX off the accelerator. In lower case it is an option of `jax.config`.
PLATFORMS = "JAX_PLATFORMS"
# A value from outside, as in a CI job, is ignored: the code must also work without it.
_PLATFORMS_AT_START = os.environ.get(PLATFORMS)


def jax_platforms() -> str:
    """Return the platforms that JAX was told to start, or "" if it may start any."""
    config = getattr(sys.modules.get("jax._src.config"), "config", None)
    return getattr(config, "jax_platforms", None) or ""


_CPU = Switch(PLATFORMS, "cpu", NOTHING, lambda: jax_platforms() == "cpu" != _PLATFORMS_AT_START)


def _rows(effect: str, prefix: str, names: str, role: str = "") -> list[Call]:
    # Where there is no device, JAX falls back on the CPU.
    return rows(effect, prefix, names, role, runtime="jax", switch=_CPU, needs_device=False)


ROWS = [
    # Only the first call reaches `backends`. The others are in front of JAX's caches.
    *_rows(INITIALISE, "jax._src.xla_bridge.", "backends get_backend", "asks"),
    *_rows(INITIALISE, "jax._src.xla_bridge.", "local_devices process_count", "asks"),
    *_rows(INITIALISE, "jax._src.dispatch.", "apply_primitive", "computes"),
    *_rows(INITIALISE, "jax._src.interpreters.pxla.", "batched_device_put", "computes"),
    *_rows(NOTHING, "jax._src.xla_bridge.", "backends_are_initialized", "tests"),
    *_rows(INITIALISE, "jax.", "devices local_devices device_count local_device_count device_put"),
    *_rows(INITIALISE, "jax.", "default_backend process_count process_index process_indices"),
    *_rows(INITIALISE, "jax.", "host_id host_count make_mesh live_arrays print_environment_info"),
    *_rows(INITIALISE, "jax.", "extend.backend.get_backend lib.xla_bridge.get_backend"),
    *_rows(INITIALISE, "jax.", "experimental.mesh_utils.create_device_mesh"),
    *_rows(INITIALISE, "jax.", "numpy.* numpy.linalg.* numpy.fft.* random.* lax.* nn.*"),
    *_rows(INITIALISE, "jax.", "scipy.special.* scipy.linalg.* random.PRNGKey image.resize"),
    *_rows(INITIALISE, "jax.", "jit.__call__ pmap.__call__ grad.__call__ value_and_grad.__call__"),
    *_rows(NOTHING, "jax.", "jit pmap vmap grad value_and_grad eval_shape lax.broadcast_shapes"),
    *_rows(NOTHING, "jax.numpy.", "dtype finfo iinfo issubdtype promote_types result_type"),
    *_rows(NOTHING, "jax.numpy.", "shape ndim size isscalar can_cast isdtype broadcast_shapes"),
    *_rows(NOTHING, "jax.numpy.", "set_printoptions get_printoptions printoptions frompyfunc"),
    *_rows(NOTHING, "jax.numpy.", "iterable iscomplexobj isrealobj einsum_path vectorize"),
]
