"""JAX's rows. Whatever makes an array or asks about devices starts its backend."""

from .call import INITIALISE, NOTHING, Call, rows

# Set to "cpu", this keeps JAX off the accelerator. In lower case it is an option of `jax.config`.
PLATFORMS = "JAX_PLATFORMS"

ROWS = [
    Call("jax._src.xla_bridge.backends", INITIALISE, "starts"),
    *rows(INITIALISE, "jax", "devices local_devices device_count local_device_count device_put"),
    *rows(INITIALISE, "jax", "default_backend process_count process_index process_indices"),
    *rows(INITIALISE, "jax", "host_id host_count make_mesh live_arrays print_environment_info"),
    *rows(INITIALISE, "jax", "extend.backend.get_backend lib.xla_bridge.get_backend"),
    *rows(INITIALISE, "jax", "experimental.mesh_utils.create_device_mesh"),
    *rows(INITIALISE, "jax", "numpy.* numpy.linalg.* numpy.fft.* random.* lax.* nn.* image.resize"),
    *rows(INITIALISE, "jax", "scipy.special.* scipy.linalg.*"),
    *rows(INITIALISE, "jax", "jit.__call__ pmap.__call__ grad.__call__ value_and_grad.__call__"),
    *rows(NOTHING, "jax", "jit pmap vmap grad value_and_grad eval_shape"),
    *rows(NOTHING, "jax.numpy", "dtype finfo iinfo issubdtype promote_types result_type vectorize"),
    *rows(NOTHING, "jax.numpy", "shape ndim size isscalar can_cast isdtype broadcast_shapes"),
    *rows(NOTHING, "jax.numpy", "set_printoptions get_printoptions printoptions frompyfunc"),
    *rows(NOTHING, "jax.numpy", "iterable iscomplexobj isrealobj einsum_path"),
    *rows(NOTHING, "jax.lax", "Precision broadcast_shapes ConvDimensionNumbers"),
    *rows(NOTHING, "jax.lax", "GatherDimensionNumbers ScatterDimensionNumbers"),
]
