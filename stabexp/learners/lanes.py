"""The inner loop of SGD's twins, written as LLVM vector instructions. Each twin has one lane.

Numba cannot prove that the arrays of this loop do not overlap, and so would leave it scalar.
Written out, the loop keeps a vector of lanes in registers and passes over the weights once a step.

A Numba intrinsic is called at compile time with the types of its arguments. It returns a signature,
and a function that emits the code. Compiled callers leave out the typing context.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

VECTOR_LANES = 16  # LLVM splits a vector of these into the vectors that the processor has

_VECTOR = ir.VectorType(ir.DoubleType(), VECTOR_LANES)
_INT32 = ir.IntType(32)
_ALIGNMENT = 8  # in bytes; the code relies on no more than that of a single float

# The arguments of llvm.prefetch.
_FOR_READING = 0
_KEEP_IN_ALL_CACHES = 3
_DATA_CACHE = 1

_Emitter: TypeAlias = Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], None]


@intrinsic
def update_and_score(
    typing_context: object,
    H: types.Array,
    scores: types.Array,
    scaled_slopes: types.Array,
    decay: types.Float,
    X: types.Array,
    row: types.Integer,
    next_row: types.Integer,
) -> tuple[Signature, _Emitter] | None:
    """Update every lane k with one row of X, and score it on the next row, in one pass over H:

        H[j, k] ← decay·H[j, k] − scaled_slopes[k]·X[row, j]
        scores[k] ← ⟨X[next_row], H[:, k]⟩

    The arrays must be contiguous. H has the shape (d, lanes), with a multiple of VECTOR_LANES.
    """
    if any(array.layout != "C" for array in (H, scores, scaled_slopes, X)):
        return None  # Numba then reports that no signature matches
    signature = types.void(H, scores, scaled_slopes, types.float64, X, types.intp, types.intp)
    return signature, _emit_update_and_score


def _emit_update_and_score(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> None:
    H_type, scores_type, slopes_type, _, X_type, _, _ = signature.args
    H_value, scores_value, slopes_value, decay, X_value, row, next_row = arguments
    H = context.make_array(H_type)(context, builder, H_value)
    scores = context.make_array(scores_type)(context, builder, scores_value)
    scaled_slopes = context.make_array(slopes_type)(context, builder, slopes_value)
    X = context.make_array(X_type)(context, builder, X_value)
    d, lanes = cgutils.unpack_tuple(builder, H.shape)

    def load_feature(i: ir.Value, j: ir.Value) -> ir.Value:
        """X[i, j] in every lane."""
        offset = builder.add(builder.mul(i, d), j)
        return _broadcast(builder, builder.load(builder.gep(X.data, [offset])))

    def emit_loops(*, decays: bool) -> None:
        score_pointer = cgutils.alloca_once(builder, _VECTOR)
        zero = lanes.type(0)
        stride = lanes.type(VECTOR_LANES)
        with cgutils.for_range_slice(builder, zero, lanes, stride) as (k, _):
            slopes = builder.load(_vector_pointer(builder, scaled_slopes.data, k), align=_ALIGNMENT)
            builder.store(_VECTOR(None), score_pointer)  # a vector of zeros
            with cgutils.for_range(builder, d) as feature_loop:
                j = feature_loop.index
                h_pointer = _vector_pointer(builder, H.data, builder.add(builder.mul(j, lanes), k))
                h = builder.load(h_pointer, align=_ALIGNMENT)
                if decays:
                    h = builder.fmul(_broadcast(builder, decay), h)
                h = builder.fsub(h, builder.fmul(slopes, load_feature(row, j)))
                builder.store(h, h_pointer, align=_ALIGNMENT)
                term = builder.fmul(load_feature(next_row, j), h)
                builder.store(builder.fadd(builder.load(score_pointer), term), score_pointer)
            score = builder.load(score_pointer)
            builder.store(score, _vector_pointer(builder, scores.data, k), align=_ALIGNMENT)

    # A decay of 1 gets a copy of the loops that skips the multiplication.
    decay_is_one = builder.fcmp_ordered("==", decay, decay.type(1))
    with builder.if_else(decay_is_one) as (then, otherwise):
        with then:
            emit_loops(decays=False)
        with otherwise:
            emit_loops(decays=True)


def _vector_pointer(builder: ir.IRBuilder, data: ir.Value, offset: ir.Value) -> ir.Value:
    """A pointer to the vector of floats that starts at data[offset]."""
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _broadcast(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """A vector with `value` in every lane."""
    in_first_lane = builder.insert_element(_VECTOR(None), value, _INT32(0))
    all_from_first_lane = ir.VectorType(_INT32, VECTOR_LANES)(None)
    return builder.shuffle_vector(in_first_lane, in_first_lane, all_from_first_lane)


@intrinsic
def prefetch(
    typing_context: object, array: types.Array, offset: types.Integer
) -> tuple[Signature, _Emitter]:
    """Start to load this entry of a contiguous array into the cache, without waiting for it."""
    return types.void(array, types.intp), _emit_prefetch


def _emit_prefetch(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> None:
    array_value, offset = arguments
    array = context.make_array(signature.args[0])(context, builder, array_value)
    address = builder.bitcast(builder.gep(array.data, [offset]), cgutils.voidptr_t)
    function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
    hints = [_INT32(_FOR_READING), _INT32(_KEEP_IN_ALL_CACHES), _INT32(_DATA_CACHE)]
    builder.call(function, [address, *hints])
