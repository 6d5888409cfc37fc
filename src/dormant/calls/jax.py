"""JAX's rows. Whatever makes an array or asks about devices starts its backend."""

import os
import sys

from .call import INITIALISE, NOTHING, Call, rows, watched_rows

# Set to "cpu", this keeps JAX off the accelerator. In lower case it is an option of `jax.config`.
PLATFORMS = "JAX_PLATFORMS"
# A variable that a CI job sets says nothing of how the code behaves elsewhere.
_PLATFORMS_AT_START = os.environ.get(PLATFORMS)


def jax_platforms() -> str:
    """The platforms that JAX has been told to start. Empty for all that it finds."""
    config = getattr(sys.modules.get("jax._src.config"), "config", None)
    return getattr(config, "jax_platforms", None) or ""


def _chose_the_cpu() -> bool:
    return jax_platforms() == "cpu" != _PLATFORMS_AT_START


def _watched(effect: str, module: str, names: str, role: str = "asks") -> list[Call]:
    return watched_rows(effect, module, names, role, "jax", _chose_the_cpu)


ROWS = [
    # Only the first call reaches `backends`. The others are in front of JAX's caches.
    *_watched(INITIALISE, "jax._src.xla_bridge", "backends get_backend"),
    *_watched(INITIALISE, "jax._src.xla_bridge", "local_devices process_count"),
    *_watched(INITIALISE, "jax._src.dispatch", "apply_primitive", "computes"),
    *_watched(INITIALISE, "jax._src.interpreters.pxla", "batched_device_put", "computes"),
    *_watched(NOTHING, "jax._src.xla_bridge", "backends_are_initialized", "tests"),
    *rows(INITIALISE, "jax", "devices local_devices device_count local_device_count device_put"),
    *rows(INITIALISE, "jax", "default_backend process_count process_index process_indices"),
    *rows(INITIALISE, "jax", "host_id host_count make_mesh live_arrays print_environment_info"),
    *rows(INITIALISE, "jax", "extend.backend.get_backend lib.xla_bridge.get_backend"),
    *rows(INITIALISE, "jax", "experimental.mesh_utils.create_device_mesh"),
    *rows(INITIALISE, "jax", "numpy.* numpy.linalg.* numpy.fft.* random.* lax.* nn.* image.resize"),
    *rows(INITIALISE, "jax", "scipy.special.* scipy.linalg.* random.PRNGKey"),
    *rows(INITIALISE, "jax", "jit.__call__ pmap.__call__ grad.__call__ value_and_grad.__call__"),
    *rows(NOTHING, "jax", "jit pmap vmap grad value_and_grad eval_shape"),
    *rows(NOTHING, "jax.numpy", "dtype finfo iinfo issubdtype promote_types result_type vectorize"),
    *rows(NOTHING, "jax.numpy", "shape ndim size isscalar can_cast isdtype broadcast_shapes"),
    *rows(NOTHING, "jax.numpy", "set_printoptions get_printoptions printoptions frompyfunc"),
    *rows(NOTHING, "jax.numpy", "iterable iscomplexobj isrealobj einsum_path"),
    *rows(NOTHING, "jax.lax", "broadcast_shapes"),
]
