"""What a batch of edits does to the elastic net's design: to its rows, and to its penalties."""

from dataclasses import dataclass, replace

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import EPS, column_lengths
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.elastic_net_design import Design, Scaler, as_dense

# A total weight or a variance that shrinks by a larger factor has lost too many digits.
_LARGEST_CANCELLATION = 1e6


@dataclass(frozen=True)
class DesignEdits:
    """The last axis of every array but `signs` runs over the edits.

    An edit changes the Hessian by Σ sign·row·rowᵀ, and by the diagonal of `ridge_changes`.
    """

    rows: Array  # (rows, columns, edits)
    signs: Array  # (rows,): −1 for a row that goes, and +1 for one that comes
    gradients: Array  # (columns, edits), of the edited objective at the sample's own solution
    thresholds: Array  # (columns, edits)
    ridge_changes: Array | None  # (columns, edits)
    ridge_shares: Array  # the least ratio of a new ridge penalty to the old one, and at most 1
    squared_lengths: Array  # a bound on the diagonal of the edited Hessian, and at least 1
    residual_rounding: Array  # as in `Design`
    rounding: Array  # how far other rounding can move an entry of `gradients`
    rounding_per_move: Array  # and how much further for a move whose ℓ1 norm is 1
    is_valid: Array  # whether the other fields describe the edit

    def __getitem__(self, which: Array) -> "DesignEdits":
        per_edit = {
            name: np.take(values, which, axis=-1)
            for name, values in vars(self).items()
            if name != "signs" and values is not None
        }
        return replace(self, **per_edit)


def design_edits(
    design: Design, h: Array, residuals: Array, gradient: Array, edits: RowEdits
) -> DesignEdits:
    """Restate the edits for the design, whose solution h has these residuals and this gradient."""
    X, weights, signs = _touched_rows(design, edits)
    roots = np.sqrt(weights)
    rows = np.ones((len(signs), design.width, len(edits)))
    np.subtract(X, design.centre[:, None], out=rows[:, design.penalised])
    rows *= roots[:, None] / design.units[:, None]
    new_rows = rows[edits.width :]
    new_targets = (edits.y.T - design.target_centre) * roots[edits.width :]
    new_residuals = h @ new_rows - new_targets
    # A row that goes takes its own residual out of the gradient, and its rounding error with it.
    signed_residuals = np.vstack([-residuals[edits.rows.T], new_residuals])
    gradients = np.einsum("rje,re->je", rows, signed_residuals)
    gradients += gradient[:, None]

    scale_ratios, ridge_ratios, cancellation = _penalty_ratios(design, X, weights, signs)
    thresholds = design.thresholds[:, None] * scale_ratios
    ridge_changes = None
    ridge_shares = np.ones(len(edits))
    squared_lengths = np.ones(len(edits))
    if design.has_ridge:
        ridge_changes = design.ridge[:, None] * (ridge_ratios - 1)
        gradients += ridge_changes * h[:, None]
        ridge_shares = np.minimum(ridge_ratios.min(axis=0), 1)
        squared_lengths += np.maximum(ridge_changes.max(axis=0), 0)

    if not edits.is_removal:
        squared_lengths += np.square(new_rows).sum(axis=0).max(axis=0)
    residual_rounding = design.residual_rounding(h) * np.sqrt(squared_lengths)
    residual_rounding += 8 * EPS * column_lengths(new_targets)
    # The touched rows and the new penalties bring an error like that of the sample's gradient.
    rounding = design.entry_rounding(h, residuals) + design.precision * column_lengths(
        new_residuals
    )
    rounding *= 2 + len(signs) * EPS / design.precision
    rounding += EPS * np.abs(h).sum()  # no step can do better, since h itself is rounded
    magnification = squared_lengths * cancellation
    precision_per_move = design.precision + (design.n / 2 + len(signs)) * EPS
    rows, signs = _fewer_rows(rows, signs)
    return DesignEdits(
        rows,
        signs,
        gradients,
        thresholds,
        ridge_changes,
        ridge_shares,
        squared_lengths,
        residual_rounding,
        magnification * rounding,
        magnification * precision_per_move,
        cancellation < _LARGEST_CANCELLATION,
    )


def _touched_rows(design: Design, edits: RowEdits) -> tuple[Array, Array, Array]:
    """The rows that go and come: X (rows, used, edits), weights (rows, edits), and signs."""
    problem = design.problem
    X = as_dense(problem.X[edits.rows.ravel()]).reshape(len(edits), edits.width, -1)
    weights = design.weights[edits.rows]
    signs = -np.ones(edits.width)
    if not edits.is_removal:
        new_weights = np.ones(edits.y.shape) if edits.weights is None else edits.weights
        X = np.concatenate([X, edits.X], axis=1)
        weights = np.hstack([weights, new_weights])
        signs = np.append(signs, -signs)
    if len(design.used) < X.shape[2]:
        X = X[..., design.used]
    return np.ascontiguousarray(X.transpose(1, 2, 0)), weights.T, signs


def _penalty_ratios(
    design: Design, X: Array, weights: Array, signs: Array
) -> tuple[Array, Array, Array]:
    """The factors on the thresholds and on the ridge, and how much their rounding is magnified."""
    objective = design.problem.objective
    new_total = design.total_weight + signs @ weights
    all_weight = design.total_weight + weights[signs > 0].sum(axis=0)
    cancellation = np.where(new_total > 0, all_weight / new_total, np.inf)
    # Against a sum of losses, the penalty of a mean follows the sample's total weight.
    weight_ratios = new_total[None] / design.total_weight
    if objective.sums_losses:
        weight_ratios = np.ones_like(weight_ratios)
    if design.scaler is None or not objective.features.scales:
        return weight_ratios, weight_ratios, cancellation

    variance_ratios = np.ones((design.width, len(new_total)))
    variance_ratios[design.penalised], lost = _variance_ratios(design.scaler, design.n, X, signs)
    scale_ratios = weight_ratios * np.sqrt(variance_ratios)
    return scale_ratios, weight_ratios * variance_ratios, cancellation * lost


def _variance_ratios(scaler: Scaler, n: int, X: Array, signs: Array) -> tuple[Array, Array]:
    """The factors on the variances (used, edits), and how much their rounding is magnified.

    The magnification is huge or infinite where a column turns constant or stops being so, since
    the scaler then changes its rule.
    """
    new_n = n + signs.sum()
    deviations = X - scaler.centre[:, None]
    deviations -= scaler.remainder[:, None]
    mean_shifts = np.einsum("r,rje->je", signs / new_n, deviations)
    squares = np.square(deviations, out=deviations)
    old_part = scaler.variances[:, None] * (n / new_n)
    new_variances = np.einsum("r,rje->je", signs / new_n, squares)
    new_variances += old_part
    new_variances -= np.square(mean_shifts, out=mean_shifts)
    magnitudes = old_part + squares.sum(axis=0) / new_n
    magnification = magnitudes / new_variances
    ratios = new_variances / scaler.variances[:, None]

    constant = np.flatnonzero(scaler.is_constant)
    limits = (new_n * EPS * (scaler.centre + scaler.remainder))[:, None] ** 2
    keeps_rule = new_variances > 2 * limits
    keeps_rule[constant] = new_variances[constant] <= limits[constant] / 2
    ratios[constant] = 1
    magnification[constant] = 1
    return ratios, np.where(keeps_rule.all(axis=0), magnification.max(axis=0, initial=1), np.inf)


def _fewer_rows(rows: Array, signs: Array) -> tuple[Array, Array]:
    """Replace a group with more rows than columns by its triangular factor, of the same Gram."""
    width = rows.shape[1]
    if np.count_nonzero(signs < 0) <= width:
        return rows, signs
    kinds = np.unique(signs)
    factors = [np.linalg.qr(rows[signs == sign].transpose(2, 0, 1), mode="r") for sign in kinds]
    fewer = np.concatenate(factors, axis=1).transpose(1, 2, 0)
    return np.ascontiguousarray(fewer), np.repeat(kinds, width)
