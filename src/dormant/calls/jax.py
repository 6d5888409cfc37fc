"""JAX's rows. Whatever makes an array or asks about devices starts its backend."""

from .call import INITIALISE, NOTHING, Call, rows

ROWS = [
    Call("jax._src.xla_bridge.backends", INITIALISE, "starts"),
    *rows(INITIALISE, "jax", "devices local_devices device_count local_device_count device_put"),
    *rows(INITIALISE, "jax", "default_backend process_count process_index"),
    *rows(INITIALISE, "jax", "numpy.* random.*"),
    *rows(NOTHING, "jax.numpy", "dtype finfo iinfo issubdtype promote_types result_type vectorize"),
]
