"""The dtypes for which a CUDA kernel is missing, and the simulation would otherwise find one.

The rows are what `OpInfo.dtypesIfCUDA` leaves out and the kernel itself refuses, in torch 2.14.
tests/simulation/programs/cuda_refusals.py names each row that is missing or wrong.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ...errors import unsupported
from ...operators.host import tensors_in

BOOL, BYTE, CHALF = (torch.bool,), (torch.uint8,), (torch.chalf,)
INTEGERS = (*BOOL, *BYTE, torch.int8, torch.int16, torch.int32, torch.int64)
HALVES = (torch.float16, torch.bfloat16)
COMPLEX = (*CHALF, torch.cfloat, torch.cdouble)
# How C++ spells them, where that is not the name with a capital.
SPELLINGS = {
    **{torch.uint8: "Byte", torch.int8: "Char", torch.int16: "Short", torch.int32: "Int"},
    **{torch.int64: "Long", torch.float16: "Half", torch.bfloat16: "BFloat16"},
    **{torch.chalf: "ComplexHalf", torch.cfloat: "ComplexFloat", torch.cdouble: "ComplexDouble"},
}
FFTS = ("_fft_r2c", "_fft_c2r", "_fft_c2c")


class Missing(NamedTuple):
    operator: str  # with its `out=` and in-place forms
    dtypes: tuple[Any, ...]
    message: str  # with {} for the dtype
    kind: type[Exception] = NotImplementedError


def _in(dtypes: tuple[Any, ...], kernels: dict[str, str]) -> Iterator[Missing]:
    """Yield a row for each operator, given the name under which its kernel refuses."""
    for operator, kernel in kernels.items():
        yield Missing(operator, dtypes, f"\"{kernel}\" not implemented for '{{}}'")


def _named_alike(operators: str, prefix: str = "") -> dict[str, str]:
    return {prefix + name: f"{name}_cuda" for name in operators.split()}


PRODUCTS = {
    **dict.fromkeys(("mm", "addmm", "addbmm"), "addmm_cuda"),
    **dict.fromkeys(("bmm", "baddbmm"), "baddbmm_cuda"),
    **{"addmv": "addmv_impl_cuda", "dot": "dot"},
}
WINDOWS = {
    "_convolution": "slow_conv2d_cuda",  # the name varies, and cuDNN has words of its own
    "avg_pool2d": "avg_pool2d_out_cuda_frame",
    "avg_pool3d": "avg_pool3d_out_cuda",
    "max_pool2d_with_indices": "max_pool2d_with_indices_out_cuda_frame",
    "max_pool3d_with_indices": "max_pool3d_with_indices_out_frame",
}
RESAMPLING = {
    "upsample_bilinear2d": "upsample_bilinear2d_out_frame",
    "upsample_bicubic2d": "upsample_bicubic2d_out_frame",
    "_upsample_bilinear2d_aa": "upsample_bilinear2d_out_frame",
    "_upsample_bicubic2d_aa": "upsample_bilinear2d_out_frame",
}
# Which library these go to depends on the size, and so does the name.
LINEAR_ALGEBRA = {
    "linalg_qr": "geqrf_cuda",
    "_linalg_svd": "svd_cuda_gesvdjBatched",
    "linalg_polar": "svd_cuda_gesvdjBatched",
    "linalg_cholesky_ex": "cholesky_cusolver",
    "linalg_householder_product": "orgqr_cuda",
    "linalg_ldl_factor_ex": "ldl_factor_looped_cusolver",
    "linalg_ldl_solve": "ldl_solve_looped_cusolver",
    "linalg_lu_solve": "lu_solve_cublas",
    "_linalg_det": "lu_factor_cublas",
    "_linalg_eigh": "linalg_eigh_cuda",
    "geqrf": "geqrf_cuda",
    "ormqr": "orgmr_cuda",
    **dict.fromkeys(("linalg_eig", "_linalg_eigvals"), "linalg_eig_cuda"),
    **dict.fromkeys(("linalg_solve_triangular", "triangular_solve"), "triangular_solve_cuda"),
    **dict.fromkeys(("_cholesky_solve_helper", "cholesky_inverse"), "triangular_solve_cuda"),
    **dict.fromkeys(("linalg_lu_factor_ex", "linalg_lu", "_linalg_solve_ex"), "lu_factor_cusolver"),
}
SPECIAL_FUNCTIONS = _named_alike(
    """zeta ndtri log_ndtr erfcx airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 spherical_bessel_j0
    modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 modified_bessel_k1
    scaled_modified_bessel_k0 scaled_modified_bessel_k1 hermite_polynomial_h hermite_polynomial_he
    chebyshev_polynomial_t chebyshev_polynomial_u chebyshev_polynomial_v chebyshev_polynomial_w
    shifted_chebyshev_polynomial_t shifted_chebyshev_polynomial_u shifted_chebyshev_polynomial_v
    shifted_chebyshev_polynomial_w laguerre_polynomial_l legendre_polynomial_p""",
    prefix="special_",
)
SCATTER = "cuda_scatter_gather_base_kernel_func"
NO_COMPLEX_HALF = {
    **_named_alike("addr addcmul addcdiv cumsum mean log1p log10 log2 exp2 expm1 sinc silu"),
    **_named_alike("reciprocal logical_not logical_and logical_or logical_xor put take"),
    **_named_alike("replication_pad1d replication_pad2d replication_pad3d unfold_backward"),
    **{
        "reflection_pad1d": "reflection_pad1d_out",
        "reflection_pad2d": "reflection_pad2d_out_template",
    },
    **{"linalg_cross": "cross_cuda", "_logcumsumexp": "logcumsumexp_cuda", "vdot": "vdot"},
    **{"all": "and_cuda", "any": "or_cuda", "nan_to_num": "nan_to_num"},
    **{"scatter_add": SCATTER, "scatter_reduce": SCATTER},
    **{"im2col": "im2col_out_cuda", "reflection_pad3d": "reflection_pad3d_out_cuda"},
}

MISSING = (
    *_in(INTEGERS + CHALF, PRODUCTS),
    *_in(INTEGERS, {**WINDOWS, "vdot": "dot"}),
    *_in(BYTE, RESAMPLING),
    *_in(HALVES + CHALF, LINEAR_ALGEBRA),
    *_in(HALVES, SPECIAL_FUNCTIONS | _named_alike("igamma igammac")),
    *_in(HALVES, {"_cdist_forward": "cdist_cuda", "_pdist_forward": "pdist_cuda"}),
    *_in(HALVES, {"_ctc_loss": "ctc_loss_cuda"}),
    *_in((torch.bfloat16, *BOOL, *COMPLEX), {"histc": "histc"}),
    Missing("histc", (torch.float16,), "HalfTensor is not supported", RuntimeError),
    *_in(CHALF, NO_COMPLEX_HALF),
    *_in(BOOL + COMPLEX, {"index_reduce": "index_reduce"}),
    *_in(INTEGERS + COMPLEX, {"native_dropout_backward": "masked_scale"}),
)


def spelled(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    return SPELLINGS.get(dtype) or name.capitalize().replace("Uint", "UInt")


def _advice(row: Missing, dtype: Any) -> str:
    if dtype.is_complex:
        return "Convert to complex64 first." if dtype in CHALF else "Use torch.view_as_real."
    if dtype.is_floating_point:
        return "Convert with .float() first, outside autocast, and convert the result back."
    if row.operator in PRODUCTS:
        return "Multiply in float64, which is exact up to 2**53, and convert the result back."
    return "Convert with .float() first, and convert the result back."


def check(row: Missing, given: dict[str, Any]) -> None:
    first, *others = tensors_in(list(given.values()))
    if (dtype := first.dtype) not in row.dtypes:
        return
    # Another floating-point dtype may promote this one, and a kernel that has no work returns
    # before it looks. Sparse tensors have other kernels.
    dtypes = {given.get("dtype") or dtype, *(other.dtype for other in others)} - {dtype}
    if any(other.is_floating_point or other.is_complex for other in dtypes):
        return
    inputs = [first, *(other for other in others[:2] if other is not given.get("out"))]
    if all(tensor.numel() and tensor.layout is torch.strided for tensor in inputs):
        raise unsupported(row.message.format(spelled(dtype)), _advice(row, dtype), row.kind)


def check_fft(given: dict[str, Any]) -> None:
    signal = given["self"]
    if signal.dtype not in (torch.float16, torch.chalf) or torch.version.hip:
        return
    sizes = [signal.size(dim) for dim in given["dim"]]
    if "last_dim_size" in given:
        sizes[-1] = given["last_dim_size"]
    if signal.numel() and any(size & (size - 1) for size in sizes):
        raise unsupported(
            "cuFFT only supports dimensions whose sizes are powers of two when computing in half "
            f"precision, but got a signal size of{sizes}",
            "Convert with .float() first, or pad the signal to a power of two.",
        )
