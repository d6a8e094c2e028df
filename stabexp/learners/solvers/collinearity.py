"""The message for an unpenalised design that lacks rank."""

from collections.abc import Sequence

import numpy as np

from stabexp._types import Array


def why_singular(hessian: Array, column_names: Sequence[str], used: Array) -> str:
    """Name the columns involved. The Hessian is in the `used` columns, and then any intercept."""
    if not np.isfinite(hessian).all():
        return "No minimiser could be computed, since the values overflow. Scale the columns."
    names = [column_names[j] if column_names else f"x{j}" for j in used.tolist()]
    names.append("the intercept")
    scale = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1))
    eigenvectors = np.linalg.eigh(hessian / np.outer(scale, scale))[1]
    loadings = np.abs(eigenvectors[:, 0])
    involved = [repr(names[j][:40]) for j in np.argsort(-loadings)[:3] if loadings[j] > 1e-4]
    fault = "are collinear" if len(involved) > 1 else "is constant"
    return (
        f"There is no single minimiser: {', '.join(involved)} {fault} in the sample. Drop a "
        "column, or add a penalty."
    )
