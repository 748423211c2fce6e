"""Encoding a model's state as named arrays plus JSON descriptors, without pickle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from cfbench._arrays import Array
from cfbench._io.arrow import get_string_buffers
from cfbench.data.sparse import CsrMatrix
from cfbench.errors import InputError

_CSR_FIELDS = ("starts", "others", "values")
_SCIPY_FIELDS = ("data", "indices", "indptr")
_SPARSE_FORMATS = ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")


def encode_state(prefix: str, state: Mapping[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    """Add the arrays of `state` to `arrays`, and return a JSON descriptor for each key.

    The name of each added array starts with `prefix`.

    Raises:
        InputError: A value has a type that cannot be stored.
    """
    descriptors: dict[str, Any] = {}
    for key, value in state.items():
        name = f"{prefix}.{key}"
        is_array = type(value) is np.ndarray and not value.dtype.hasobject
        if isinstance(value, CsrMatrix):
            descriptors[key] = {"kind": "csr"}
            arrays |= {f"{name}.{field}": getattr(value, field) for field in _CSR_FIELDS}
        elif scipy.sparse.issparse(value) and value.ndim == 2:
            metadata = [value.format, scipy.sparse.isspmatrix(value), list(map(int, value.shape))]
            descriptors[key] = {"kind": "sparse", "value": metadata}
            csr = value.tocsr()
            arrays |= {f"{name}.{field}": getattr(csr, field) for field in _SCIPY_FIELDS}
        elif is_array or isinstance(value, np.number | np.bool_):
            descriptors[key] = {"kind": "array" if is_array else "number"}
            arrays[name] = np.asarray(value)
        elif isinstance(value, int | float | str | None):
            descriptors[key] = {"kind": "value", "value": value}
        else:
            raise InputError(
                f"its attribute `{key}` is a {type(value).__name__}. Keep fitted state as numpy "
                "arrays, scipy's sparse matrices and numbers, or list those in `state_names`"
            )
    return descriptors


def decode_state(
    prefix: str, descriptors: Mapping[str, Any], arrays: Mapping[str, Array]
) -> dict[str, Any]:
    """Rebuild the state that `encode_state` turned into `descriptors` and `arrays`."""

    def decode_value(name: str, kind: str, value: Any = None) -> Any:
        if kind == "csr":
            return CsrMatrix(*(arrays[f"{name}.{field}"] for field in _CSR_FIELDS))
        if kind == "sparse":
            csr_arrays = tuple(arrays[f"{name}.{field}"] for field in _SCIPY_FIELDS)
            return _decode_sparse(csr_arrays, *value)
        return value if kind == "value" else arrays[name] if kind == "array" else arrays[name][()]

    return {key: decode_value(f"{prefix}.{key}", **entry) for key, entry in descriptors.items()}


def _decode_sparse(
    csr_arrays: tuple[Array, ...], sparse_format: str, is_matrix: bool, shape: list[int]
) -> Any:
    """Build a scipy sparse array, or matrix if `is_matrix`, from (data, indices, indptr)."""
    if sparse_format not in _SPARSE_FORMATS:
        raise ValueError(f"unknown sparse format {sparse_format!r}")
    csr_class = scipy.sparse.csr_matrix if is_matrix else scipy.sparse.csr_array
    csr = csr_class(csr_arrays, tuple(shape))
    csr.check_format(full_check=True)  # scipy's kernels do not check bounds.
    return csr.asformat(sparse_format)


def encode_strings(name: str, strings: pa.StringArray) -> dict[str, Array]:
    """Return the Arrow buffers of `strings` as the arrays `<name>.offsets` and `<name>.utf8`."""
    offsets, data = get_string_buffers(strings)
    return {f"{name}.offsets": offsets, f"{name}.utf8": data}


def decode_strings(name: str, arrays: Mapping[str, Array]) -> pa.StringArray:
    """Rebuild and validate the strings that `encode_strings` stored under `name`."""
    offsets = arrays[f"{name}.offsets"].astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(arrays[f"{name}.utf8"])]
    strings = pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)
    strings.validate(full=True)
    return strings
